// Two threads, one after the other, launch a kernel of their own name LAUNCHES times, and write
// the files that rocprofv3 would. No GPU runs anything: a dispatch is a pause.
#define _GNU_SOURCE
#include <err.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "../probed.h"
#include "runtime.h"

#define LAUNCHES 20

static FILE *calls, *kernels, *counters;
static int correlation;

static FILE *create(const char *table, const char *columns)
{
	char path[4096];
	snprintf(path, sizeof path, "%s/%d_%s.csv", getenv("CSV_FOLDER"), getpid(), table);
	FILE *file = fopen(path, "w");
	if (!file)
		err(1, "%s", path);
	fprintf(file, "%s,Thread_Id,Correlation_Id,Start_Timestamp,End_Timestamp\n", columns);
	return file;
}

static void end_row(FILE *file, long start, long end)
{
	fprintf(file, ",%d,%d,%ld,%ld\n", gettid(), correlation, start, end);
}

static void *launch_all(void *argument)
{
	const char *name = argument;
	pthread_setname_np(pthread_self(), name);
	for (int i = 0; i < LAUNCHES; i++) {
		correlation++;
		long times[2];
		hipLaunchKernel(times);
		usleep(1000);
		long end = now();
		fprintf(calls, "HIP_RUNTIME_API,hipLaunchKernel,%d", getpid());
		end_row(calls, times[0], times[1]);
		fprintf(kernels, "Agent 1,1,%d,%s", correlation, name);
		end_row(kernels, end - 500000, end);
		fprintf(counters, "Agent 1,1,%d,%s,SQ_WAVES,4", correlation, name);
		end_row(counters, end - 500000, end);
		fprintf(counters, "Agent 1,1,%d,%s,SQ_INSTS_VALU,100", correlation, name);
		end_row(counters, end - 500000, end);
	}
	return NULL;
}

int main(void)
{
	calls = create("hip_api_trace", "Domain,Function,Process_Id");
	kernels = create("kernel_trace", "Agent_Id,Queue_Id,Dispatch_Id,Kernel_Name");
	counters = create("counter_collection",
			  "Agent_Id,Queue_Id,Dispatch_Id,Kernel_Name,Counter_Name,Counter_Value");
	// A child of unshare is not held while its probes go in.
	await_probe(hipLaunchKernel);
	usleep(200000);
	static char names[][8] = { "first", "second" };
	for (int i = 0; i < 2; i++) {
		pthread_t thread;
		pthread_create(&thread, NULL, launch_all, names[i]);
		pthread_join(thread, NULL);
	}
	return 3;
}
