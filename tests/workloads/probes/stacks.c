/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/*
 * Recurses 4,500 deep, and has a fiber make calls that another stack interrupts. Prints the
 * nanoseconds that the recursion and the fiber's whole calls took, measured just outside them.
 */
#include <stdio.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

static volatile int calls;
static ucontext_t scheduler, fiber;
static long fiber_ns;

static long now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_BOOTTIME, &time);
	return time.tv_sec * 1000000000L + time.tv_nsec;
}

__attribute__((noipa)) void call_deep(int depth)
{
	if (depth > 1)
		call_deep(depth - 1);
	else
		usleep(50000);
	calls++;
}

__attribute__((noipa)) void call_yielding(void)
{
	swapcontext(&fiber, &scheduler);
	usleep(5000);
	calls++;
}

__attribute__((noipa)) void call_abandoned(void)
{
	swapcontext(&fiber, &scheduler);
	calls++;
}

__attribute__((noipa)) void call_resuming(void)
{
	swapcontext(&scheduler, &fiber);
	calls++;
}

static void run_fiber(void)
{
	for (int i = 0; i < 10; i++) {
		long before = now();

		call_yielding();
		fiber_ns += now() - before;
	}
	call_abandoned();
}

int main(void)
{
	static char stack[1 << 16];
	long before = now();

	call_deep(4500);
	printf("%ld ", now() - before);
	getcontext(&fiber);
	fiber.uc_stack = (stack_t){ .ss_sp = stack, .ss_size = sizeof(stack) };
	makecontext(&fiber, run_fiber, 0);
	for (int i = 0; i < 11; i++)
		call_resuming();
	printf("%ld\n", fiber_ns);
	return 0;
}
