/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/* Uses a fifth of a CPU, in `burn`, under the name in its argument. */
#include <stdint.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

static int64_t now_ns(clockid_t clock)
{
	struct timespec time;

	clock_gettime(clock, &time);
	return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

__attribute__((noipa)) static void burn(void)
{
	for (volatile int i = 0; i < 200000; i++)
		;
}

int main(int argc, char **argv)
{
	int64_t start_ns = now_ns(CLOCK_MONOTONIC);

	if (argc > 1)
		prctl(PR_SET_NAME, argv[1]);
	for (;;) {
		while (5 * now_ns(CLOCK_THREAD_CPUTIME_ID) < now_ns(CLOCK_MONOTONIC) - start_ns)
			burn();
		usleep(20000);
	}
}
