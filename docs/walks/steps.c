/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/* Lets a Python program mark the end of each step, through ctypes. */
#define GPUTRACE_IMPLEMENTATION
#include "gputrace.h"

void end_step(void)
{
	GPUTRACE_FRAME();
}
