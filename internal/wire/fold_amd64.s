//go:build !purego

#include "go_asm.h"
#include "textflag.h"

// Both functions take a step for every 128 bytes of b, and in each copy 128 bytes of src.
// The last step of the sum and the last ones of the copy overlap those before them, so
// nothing outside the three slices is touched, and no loop is needed for what is left.
//
//	SI  b         R8   src        AX  the offset of this step
//	DI  dst       R9   the offset of the last step in src; negative for no copy
//	BX  scratch   R10  the offset of the last step in b

#define BY_STEP ·folds+(foldTables_byWords+const_foldSize/4*16)(SB)
#define TO_END(n) ·folds+(foldTables_toEnd+n)(SB)

// BEGIN puts the starting value of the CRC, from the sum in BX, into X8.
#define BEGIN \
	SUBQ  $128, R9 \
	SUBQ  $128, R10 \
	XORL  AX, AX \
	NOTL  BX \
	VMOVD BX, X8

// COPY_AT sets BX to the offset for this step's copy, or jumps if there is none.
#define COPY_AT(none) \
	TESTQ   R9, R9 \
	JS      none \
	MOVQ    AX, BX \
	CMPQ    BX, R9 \
	CMOVQGT R9, BX

// LAST_MASK points DX to the mask that drops the bytes which the last step shares with the one before.
#define LAST_MASK \
	LEAQ ·folds+(foldTables_mask+128)(SB), DX \
	ADDQ R10, DX \
	SUBQ AX, DX

// END sets AX to the CRC of the two lanes of Y0.
#define END \
	VEXTRACTI128 $1, Y0, X1 \
	VPXOR        X1, X0, X0 \
	VMOVQ        X0, BX \
	VPEXTRQ      $1, X0, DX \
	VZEROUPPER \
	XORL         AX, AX \
	CRC32Q       BX, AX \
	CRC32Q       DX, AX \
	NOTL         AX

#define COPY256(none) \
	COPY_AT(none) \
	VMOVDQU (R8)(BX*1), Y4 \
	VMOVDQU 32(R8)(BX*1), Y5 \
	VMOVDQU 64(R8)(BX*1), Y6 \
	VMOVDQU 96(R8)(BX*1), Y7 \
	VMOVDQU Y4, (DI)(BX*1) \
	VMOVDQU Y5, 32(DI)(BX*1) \
	VMOVDQU Y6, 64(DI)(BX*1) \
	VMOVDQU Y7, 96(DI)(BX*1) \
none:

// FOLD256 moves sum on, and adds next to it.
#define FOLD256(by, next, sum) \
	VPCLMULQDQ $0x00, by, sum, Y10 \
	VPCLMULQDQ $0x11, by, sum, sum \
	VPXOR      next, Y10, Y10 \
	VPXOR      Y10, sum, sum

#define FOLD256_LAST(n, sum) \
	VMOVDQU n(DX), Y8 \
	VPAND   n(SI)(R10*1), Y8, Y8 \
	FOLD256(Y9, Y8, sum)

// func fold256(b []byte, dst *byte, src []byte, last *multiplier, sum uint32) uint32
TEXT ·fold256(SB), NOSPLIT, $0-76
	MOVQ b_base+0(FP), SI
	MOVQ b_len+8(FP), R10
	MOVQ dst+24(FP), DI
	MOVQ src_base+32(FP), R8
	MOVQ src_len+40(FP), R9
	MOVQ last+56(FP), CX
	MOVL sum+64(FP), BX
	BEGIN
	VPXOR          (SI), Y8, Y0
	VMOVDQU        32(SI), Y1
	VMOVDQU        64(SI), Y2
	VMOVDQU        96(SI), Y3
	VBROADCASTI128 BY_STEP, Y9
	JMP            copy

step:
	FOLD256(Y9, (SI)(AX*1), Y0)
	FOLD256(Y9, 32(SI)(AX*1), Y1)
	FOLD256(Y9, 64(SI)(AX*1), Y2)
	FOLD256(Y9, 96(SI)(AX*1), Y3)

copy:
	COPY256(copied)
	ADDQ $128, AX
	CMPQ AX, R10
	JLT  step

	LAST_MASK
	VBROADCASTI128 (CX), Y9
	FOLD256_LAST(0, Y0)
	FOLD256_LAST(32, Y1)
	FOLD256_LAST(64, Y2)
	FOLD256_LAST(96, Y3)
	COPY256(copiedAll)

	VPXOR Y8, Y8, Y8
	FOLD256(TO_END(96), Y8, Y3)
	FOLD256(TO_END(64), Y3, Y2)
	FOLD256(TO_END(32), Y2, Y1)
	FOLD256(TO_END(0), Y1, Y0)
	END
	MOVL AX, ret+72(FP)
	RET

#define COPY512(none) \
	COPY_AT(none) \
	VMOVDQU64 (R8)(BX*1), Z4 \
	VMOVDQU64 64(R8)(BX*1), Z5 \
	VMOVDQU64 Z4, (DI)(BX*1) \
	VMOVDQU64 Z5, 64(DI)(BX*1) \
none:

#define FOLD512(by, next, sum) \
	VPCLMULQDQ $0x00, by, sum, Z10 \
	VPCLMULQDQ $0x11, by, sum, sum \
	VPTERNLOGQ $0x96, next, Z10, sum

#define FOLD512_LAST(n, sum) \
	VMOVDQU64 n(DX), Z8 \
	VPANDQ    n(SI)(R10*1), Z8, Z8 \
	FOLD512(Z9, Z8, sum)

// func fold512(b []byte, dst *byte, src []byte, last *multiplier, sum uint32) uint32
TEXT ·fold512(SB), NOSPLIT, $0-76
	MOVQ b_base+0(FP), SI
	MOVQ b_len+8(FP), R10
	MOVQ dst+24(FP), DI
	MOVQ src_base+32(FP), R8
	MOVQ src_len+40(FP), R9
	MOVQ last+56(FP), CX
	MOVL sum+64(FP), BX
	BEGIN
	VPXORQ          (SI), Z8, Z0
	VMOVDQU64       64(SI), Z1
	VBROADCASTI32X4 BY_STEP, Z9
	JMP             copy

step:
	FOLD512(Z9, (SI)(AX*1), Z0)
	FOLD512(Z9, 64(SI)(AX*1), Z1)

copy:
	COPY512(copied)
	ADDQ $128, AX
	CMPQ AX, R10
	JLT  step

	LAST_MASK
	VBROADCASTI32X4 (CX), Z9
	FOLD512_LAST(0, Z0)
	FOLD512_LAST(64, Z1)
	COPY512(copiedAll)

	VPXOR Y8, Y8, Y8
	FOLD512(TO_END(64), Z8, Z1)
	FOLD512(TO_END(0), Z1, Z0)
	VEXTRACTI64X4 $1, Z0, Y1
	VPXOR         Y1, Y0, Y0
	END
	MOVL AX, ret+72(FP)
	RET
