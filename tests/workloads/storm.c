/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/*
 * Processes and threads in numbers and ways that strain a tracer. Each mode prints its own record.
 *
 * usage: storm forks COUNT | threads COUNT | reuse | timer COUNT | burn MS | soak SECONDS
 */
#define _GNU_SOURCE
#include <err.h>
#include <linux/sched.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define MS INT64_C(1000000)

static int64_t now_ns(clockid_t clock)
{
	struct timespec time;

	clock_gettime(clock, &time);
	return time.tv_sec * 1000 * MS + time.tv_nsec;
}

__attribute__((noipa)) static void burn(int64_t ns)
{
	int64_t end = now_ns(CLOCK_THREAD_CPUTIME_ID) + ns;

	while (now_ns(CLOCK_THREAD_CPUTIME_ID) < end)
		for (volatile int i = 0; i < 50000; i++)
			;
}

static void reap(pid_t child)
{
	if (child < 0 || waitpid(child, NULL, 0) != child)
		err(1, "cannot run a child");
}

static pthread_t start(void *(*function)(void *))
{
	pthread_attr_t small;
	pthread_t thread;

	if (pthread_attr_init(&small) || pthread_attr_setstacksize(&small, 64 << 10) ||
	    pthread_create(&thread, &small, function, NULL))
		errx(1, "cannot start a thread");
	return thread;
}

static void forks(long count)
{
	prctl(PR_SET_NAME, "forked");
	for (volatile long done = 0; done < count; done++) {
		pid_t child = vfork();

		if (child == 0)
			_exit(0);
		reap(child);
	}
}

static pthread_barrier_t all_started;

static void *idle(void *unused)
{
	prctl(PR_SET_NAME, "idle");
	pthread_barrier_wait(&all_started);
	pause();
	return unused;
}

static void *become_burner(void *unused)
{
	execl("/proc/self/exe", "storm", "burn", "100", NULL);
	return unused;
}

/* All alive at once, until one that is not the main thread runs another program. */
static void threads(long count)
{
	pthread_barrier_init(&all_started, NULL, count + 1);
	for (long done = 0; done < count; done++)
		start(idle);
	pthread_barrier_wait(&all_started);
	pthread_join(start(become_burner), NULL);
	err(1, "cannot exec");
}

/* With a `pid` other than 0, the child gets that id. Prints its name, id and CPU time. */
static pid_t run_as(pid_t pid, const char *name, int64_t ns)
{
	struct clone_args arguments = {
		.exit_signal = SIGCHLD,
		.set_tid = pid ? (uintptr_t)&pid : 0,
		.set_tid_size = pid != 0,
	};
	pid_t child = syscall(SYS_clone3, &arguments, sizeof(arguments));

	if (child == 0) {
		prctl(PR_SET_NAME, name);
		burn(ns);
		printf("%s %d %ld\n", name, getpid(), now_ns(CLOCK_THREAD_CPUTIME_ID));
		exit(0);
	}
	reap(child);
	return child;
}

static void reuse(void)
{
	pid_t pid = run_as(0, "first", 200 * MS);

	usleep(100000);
	run_as(pid, "second", 600 * MS);
}

static atomic_bool stop;

static void *spin(void *unused)
{
	prctl(PR_SET_NAME, "spinner");
	while (!stop)
		;
	return unused;
}

/* Each timer interrupts the spinner, which has the same CPU. */
static void timer(long count)
{
	cpu_set_t one_cpu;
	pthread_t spinner;

	CPU_ZERO(&one_cpu);
	CPU_SET(sched_getcpu(), &one_cpu);
	if (sched_setaffinity(0, sizeof(one_cpu), &one_cpu))
		err(1, "cannot keep to one CPU");
	spinner = start(spin);
	usleep(10000);
	prctl(PR_SET_NAME, "sleeper");
	for (long done = 0; done < count; done++)
		usleep(1000);
	stop = 1;
	pthread_detach(spinner);
}

static void *work(void *unused)
{
	burn(MS);
	return unused;
}

/* About a tenth of a CPU. Prints how many programs it ran. */
static void soak(long seconds)
{
	int64_t end = now_ns(CLOCK_MONOTONIC) + seconds * 1000 * MS;
	long programs = 0;

	for (; now_ns(CLOCK_MONOTONIC) < end; programs++) {
		pid_t child = fork();

		if (child == 0) {
			execl("/bin/true", "true", NULL);
			_exit(1);
		}
		reap(child);
		for (int round = 0; round < 10; round++) {
			pthread_join(start(work), NULL);
			usleep(15000);
		}
	}
	printf("%ld\n", programs);
}

int main(int argc, char **argv)
{
	const char *mode = argc > 1 ? argv[1] : "";
	long count = argc > 2 ? atol(argv[2]) : 0;

	if (!strcmp(mode, "forks"))
		forks(count);
	else if (!strcmp(mode, "threads"))
		threads(count);
	else if (!strcmp(mode, "reuse"))
		reuse();
	else if (!strcmp(mode, "timer"))
		timer(count);
	else if (!strcmp(mode, "soak"))
		soak(count);
	else if (!strcmp(mode, "burn")) {
		printf("%d %ld\n", getpid(), now_ns(CLOCK_BOOTTIME));
		burn(count * MS);
	} else
		errx(2, "there is no such mode");
	return 0;
}
