#include "textflag.h"

TEXT ·ReadCPUThenLoad(SB), NOSPLIT, $0-24
	MOVQ word+0(FP), BX
	LFENCE
	RDTSC
	SHLQ $32, DX
	ORQ  AX, DX

	// Zero, by a shift: the CPU knows the result of XOR without waiting for its operand.
	SHRQ $32, AX
	MOVQ (BX)(AX*1), BX
	MOVQ DX, ticks+8(FP)
	MOVQ BX, value+16(FP)
	RET
