#include "textflag.h"

TEXT ·ReadCPUThenLoad(SB), NOSPLIT, $0-24
	MOVD word+0(FP), R0
	ISB  $15
	MRS  CNTVCT_EL0, R1
	EOR  R1, R1, R2
	ADD  R2, R0
	LDAR (R0), R0
	MOVD R1, ticks+8(FP)
	MOVD R0, value+16(FP)
	RET
