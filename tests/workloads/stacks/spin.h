/* SPDX-License-Identifier: MIT OR Apache-2.0 */
#pragma once
#include <time.h>

/* A function that keeps its name and its frame. */
#define KEPT __attribute__((noipa, optimize("no-optimize-sibling-calls")))

/* Uses this much CPU time, nearly all of it in the function that it is inlined into. */
static inline __attribute__((always_inline)) void spin(long milliseconds)
{
	clock_t end = clock() + milliseconds * (CLOCKS_PER_SEC / 1000);

	while (clock() < end)
		for (volatile int turn = 0; turn < 100000; turn++) {
		}
}
