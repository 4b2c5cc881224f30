#ifndef WARPCM_UNSUPPORTED_H
#define WARPCM_UNSUPPORTED_H

#include "shared.h"

/* Exports a call that sets errno to EOPNOTSUPP, logs that WHAT is not supported, and returns result.
 * It reads no argument and has another name in C, so it compiles whether or not the headers declare the call. */
#define UNSUPPORTED(type, name, result)                                   \
	EXPORT type unsupported_##name(void) __asm__(#name);              \
	type unsupported_##name(void)                                     \
	{                                                                 \
		warpcm_fail(#name, EOPNOTSUPP, WHAT " is not supported"); \
		return result;                                            \
	}                                                                 \
	struct swallow_semicolon

#endif
