//go:build !purego

#include "textflag.h"

// func hasVPCLMULQDQ() bool
TEXT ·hasVPCLMULQDQ(SB), NOSPLIT, $0-1
	MOVL  $7, AX
	XORL  CX, CX
	CPUID
	BTL   $10, CX
	SETCS ret+0(FP)
	RET

// func sumInThirds(b []byte, words int, shiftOne, shiftTwo uint32, src, dst *byte, sum uint32) uint32
TEXT ·sumInThirds(SB), NOSPLIT, $0-68
	MOVQ b_base+0(FP), SI
	MOVQ b_len+8(FP), DI
	ADDQ SI, DI           // the end of b
	MOVQ words+24(FP), DX
	SHLQ $3, DX           // the size of a third
	LEAQ (SI)(DX*1), R8   // the end of the first
	MOVQ src+40(FP), R9
	MOVQ dst+48(FP), R10
	SUBQ R9, R10          // from src to dst
	MOVL sum+56(FP), AX
	NOTL AX
	XORL BX, BX
	XORL CX, CX

thirds:
	CRC32Q     (SI), AX
	CRC32Q     (SI)(DX*1), BX
	CRC32Q     (SI)(DX*2), CX
	PREFETCHT0 (R9)
	PREFETCHT0 (R9)(R10*1)
	ADDQ       $24, R9
	ADDQ       $8, SI
	CMPQ       SI, R8
	JB         thirds

	// Move the first sum across two thirds and the second across one.
	MOVQ      AX, X0
	MOVL      shiftTwo+36(FP), X1
	PCLMULQDQ $0, X1, X0
	MOVQ      BX, X2
	MOVL      shiftOne+32(FP), X3
	PCLMULQDQ $0, X3, X2
	PXOR      X2, X0
	MOVQ      X0, BX
	XORL      AX, AX
	CRC32Q    BX, AX
	XORL      CX, AX
	LEAQ      (SI)(DX*2), SI

rest:
	CMPQ   SI, DI
	JAE    done
	CRC32L (SI), AX
	ADDQ   $4, SI
	JMP    rest

done:
	NOTL AX
	MOVL AX, ret+64(FP)
	RET

// func sumShort(b []byte, sum uint32) uint32
TEXT ·sumShort(SB), NOSPLIT, $0-36
	MOVQ b_base+0(FP), SI
	MOVQ b_len+8(FP), CX
	MOVL sum+24(FP), AX
	NOTL AX
	JMP  more

sixteen:
	CRC32Q (SI), AX
	CRC32Q 8(SI), AX
	ADDQ   $16, SI

more:
	SUBQ $16, CX
	JGE  sixteen

	// The low bits of CX are still those of the length.
	TESTB  $8, CX
	JZ     four
	CRC32Q (SI), AX
	ADDQ   $8, SI

four:
	TESTB  $4, CX
	JZ     done
	CRC32L (SI), AX

done:
	NOTL AX
	MOVL AX, ret+32(FP)
	RET
