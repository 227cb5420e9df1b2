/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/* A Windows program that spins, sleeps and makes system calls in frame > update > ... */
#include <malloc.h>
#include <windows.h>

#define KEPT __attribute__((noinline))

static volatile int total;

static inline __attribute__((always_inline)) void integrate(void)
{
	for (int turn = 0; turn < 150000000; turn++)
		total += turn;
}

KEPT __declspec(dllexport) void physics(volatile char *scratch)
{
	volatile char local[64];

	integrate();
	local[0] = scratch[0];
	total += local[0];
}

KEPT __declspec(dllexport) void system_calls(void)
{
	for (int turn = 0; turn < 200000; turn++)
		SwitchToThread();
	Sleep(20);
	total++;
}

/* Its frame has no fixed size. */
KEPT __declspec(dllexport) void update(int bytes)
{
	volatile char *scratch = _alloca(bytes);

	scratch[0] = 0;
	physics(scratch);
	system_calls();
	total++;
}

/* Not exported, and placed after a function that is. */
KEPT void frame(void)
{
	update(64 + (total & 64));
	total++;
}

int main(void)
{
	frame();
	return 0;
}
