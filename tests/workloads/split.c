/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/*
 * Spends 70 % of its CPU time in heavy_part and 30 % in light_part, sleeping now and then.
 * Prints its own CPU clock in nanoseconds.
 */
#include <stdint.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#define ROUNDS 20

static uint64_t cpu_ns(void)
{
	struct timespec time;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
	return time.tv_sec * 1000000000ULL + time.tv_nsec;
}

static inline __attribute__((always_inline)) void spin(uint64_t ns)
{
	for (uint64_t end = cpu_ns() + ns; cpu_ns() < end;) {
		for (volatile int i = 0; i < 100000; i++) {
		}
	}
}

static __attribute__((noipa)) void heavy_part(void)
{
	spin(70000000);
}

static __attribute__((noipa)) void light_part(void)
{
	spin(30000000);
}

int main(void)
{
	for (int round = 0; round < ROUNDS; round++) {
		heavy_part();
		usleep(20000);
		light_part();
	}
	printf("%llu\n", (unsigned long long)cpu_ns());
	return 0;
}
