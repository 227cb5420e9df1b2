// Stands in for HIP under rocprofv3, which takes its times inside the call.
#include "runtime.h"

#include <time.h>

long now(void)
{
	struct timespec time;
	clock_gettime(CLOCK_BOOTTIME, &time);
	return time.tv_sec * 1000000000L + time.tv_nsec;
}

int hipLaunchKernel(long times[2])
{
	times[0] = now();
	times[1] = now();
	return 0;
}
