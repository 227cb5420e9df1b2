/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/*
 * Two threads on one CPU wake each other as fast as they can, and now and then one sleeps for 2 ms.
 * Prints the number of those sleeps, and the switches in each second of CPU time.
 */
#define _GNU_SOURCE
#include <err.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

#include "spin.h"

enum { SLEEPS = 40, ROUNDS = 2500 };

static sem_t there, back;

static void *answer(void *unused)
{
	for (int round = 0; round < SLEEPS * ROUNDS; round++) {
		sem_wait(&there);
		sem_post(&back);
	}
	return unused;
}

static KEPT void long_sleep(void)
{
	usleep(2000);
}

int main(void)
{
	cpu_set_t one_cpu;
	struct rusage usage;
	pthread_t thread;

	CPU_ZERO(&one_cpu);
	CPU_SET(sched_getcpu(), &one_cpu);
	if (sched_setaffinity(0, sizeof(one_cpu), &one_cpu) || sem_init(&there, 0, 0) ||
	    sem_init(&back, 0, 0) || pthread_create(&thread, NULL, answer, NULL))
		errx(1, "cannot start");
	for (int round = 1; round <= SLEEPS * ROUNDS; round++) {
		sem_post(&there);
		sem_wait(&back);
		if (round % ROUNDS == 0)
			long_sleep();
	}
	pthread_join(thread, NULL);
	getrusage(RUSAGE_SELF, &usage);
	printf("%d %ld\n", SLEEPS, (usage.ru_nvcsw + usage.ru_nivcsw) * CLOCKS_PER_SEC / clock());
	return 0;
}
