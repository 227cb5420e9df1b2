// SPDX-License-Identifier: MIT OR GPL-2.0
/* One translation unit, because compiling amdgpu.h takes far longer than the mock itself. */
#include "chip.c"
#include "dma.c"
#include "identity.c"
#include "interrupts.c"
#include "kfd.c"
#include "main.c"
#include "memory.c"
#include "rings.c"
