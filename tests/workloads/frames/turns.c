/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/*
 * turns TRACED OTHER TRACER COUNT: gives each of two processes the machine for COUNT turns.
 * A virtual machine's speed drifts by a tenth within a second, but turns this short share its
 * drift. The tracer and its timers, which interrupt whatever runs, have the turns of TRACED.
 */
#include <dirent.h>
#include <err.h>
#include <linux/perf_event.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/pidfd.h>
#include <unistd.h>

#define TURN_US	   25000
#define SETTLE_US  400
#define WATCH_US   200000
#define MAX_EVENTS 4096

static int events[MAX_EVENTS], event_count;

static void borrow_events(const char *pid, int tracer)
{
	char path[64], link[64];

	snprintf(path, sizeof(path), "/proc/%s/fd", pid);
	DIR *folder = opendir(path);

	if (!folder)
		err(1, "%s", path);
	for (const struct dirent *fd; (fd = readdir(folder)) && event_count < MAX_EVENTS;) {
		ssize_t length = readlinkat(dirfd(folder), fd->d_name, link, sizeof(link) - 1);

		link[length < 0 ? 0 : length] = 0;
		if (strstr(link, "[perf_event]"))
			events[event_count++] = pidfd_getfd(tracer, atoi(fd->d_name), 0);
	}
	closedir(folder);
}

static long long counted_ns(int event)
{
	long long values[4];

	if (read(event, values, sizeof(values)) <= 0)
		err(1, "a perf event of the tracer");
	return values[0];
}

/* The tracer has other timers that it starts only for a moment. A turn must not start those. */
static void keep_running_timers(void)
{
	static long long before[MAX_EVENTS];
	int kept = 0;

	for (int index = 0; index < event_count; index++)
		before[index] = counted_ns(events[index]);
	usleep(WATCH_US);
	for (int index = 0; index < event_count; index++)
		if (counted_ns(events[index]) - before[index] > WATCH_US * 900LL)
			events[kept++] = events[index];
	event_count = kept;
	if (!kept)
		errx(1, "the tracer has no timer running");
}

static void let_run(int process, int may)
{
	pidfd_send_signal(process, may ? SIGCONT : SIGSTOP, NULL, 0);
}

static void let_trace(int tracer, int may)
{
	let_run(tracer, may);
	for (int index = 0; index < event_count; index++)
		if (ioctl(events[index], may ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE, 0))
			err(1, "a perf event of the tracer");
}

int main(int argc, char **argv)
{
	if (argc != 5)
		errx(2, "usage: turns TRACED OTHER TRACER COUNT");
	const int programs[] = { pidfd_open(atoi(argv[1]), 0), pidfd_open(atoi(argv[2]), 0) };
	int tracer = pidfd_open(atoi(argv[3]), 0);

	if (programs[0] < 0 || programs[1] < 0 || tracer < 0)
		err(1, "pidfd_open");
	/* Otherwise a turn would last for as long as this process has to wait for a CPU. */
	if (sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){ .sched_priority = 1 }))
		err(1, "sched_setscheduler");
	/* Both run meanwhile, or the first turn would begin on a machine that has gone idle. */
	borrow_events(argv[3], tracer);
	keep_running_timers();
	let_run(programs[0], 0);
	for (int turn = 0; turn < 2 * atoi(argv[4]); turn++) {
		let_run(programs[!(turn % 2)], 0);
		let_trace(tracer, turn % 2 == 0);
		/* The signal wakes each of the tracer's threads, which is no cost of tracing. */
		usleep(SETTLE_US);
		let_run(programs[turn % 2], 1);
		usleep(TURN_US);
	}
	let_trace(tracer, 1);
	let_run(programs[0], 1);
	return 0;
}
