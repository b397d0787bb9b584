#include "go_asm.h"
#include "textflag.h"

#define ADD_TAPS(at) \
	VMOVDQU at(SI)(AX*1), Y0                  \
	VPXOR   at(BX)(AX*1), Y0, Y0              \
	VPXOR   (at+const_tap1)(BX)(AX*1), Y0, Y0 \
	VPXOR   (at+const_tap2)(BX)(AX*1), Y0, Y0 \
	VPXOR   (at+const_tap3)(BX)(AX*1), Y0, Y0 \
	VMOVDQU Y0, at(DI)(AX*1)

// func addTaps(out, in, taps, ahead *byte, n int)
TEXT ·addTaps(SB), NOSPLIT, $0-40
	MOVQ out+0(FP), DI
	MOVQ in+8(FP), SI
	MOVQ taps+16(FP), BX
	MOVQ ahead+24(FP), DX
	MOVQ n+32(FP), CX
	XORQ AX, AX
	PCALIGN $32

next:
	PREFETCHT0 (DX)(AX*1)
	ADD_TAPS(0)
	ADD_TAPS(32)
	ADDQ $const_step, AX
	CMPQ AX, CX
	JB   next
	VZEROUPPER
	RET

// func Prefetch(b []byte)
TEXT ·Prefetch(SB), NOSPLIT, $0-24
	MOVQ b_base+0(FP), AX
	MOVQ b_len+8(FP), CX

line:
	PREFETCHT0 (AX)
	ADDQ       $64, AX
	SUBQ       $64, CX
	JG         line
	RET
