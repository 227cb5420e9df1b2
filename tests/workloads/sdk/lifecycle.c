/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/* lifecycle SCENARIO: what can happen to a program that uses the SDK, with few and small rings. */
#define GPUTRACE_IMPLEMENTATION
#define GPUTRACE_RING_BYTES  (64 << 10)
#define GPUTRACE_MAX_THREADS 4
#include "../../../sdk/gputrace.h"

#include <err.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/wait.h>

static void *work(void *unused)
{
	GPUTRACE_SCOPE("test", "worker");
	return unused;
}

/* From here on any system call but these two is fatal. Some clock sources need the first. */
static void forbid_system_calls(void)
{
	struct sock_filter rules[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_clock_gettime, 2, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 1, 0),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog filter = { sizeof(rules) / sizeof(*rules), rules };

	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
	    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter))
		err(1, "seccomp");
}

/* Prints the clock just outside and just inside the scope "timed". Ends by SIGKILL. */
static void endings(void)
{
	unsigned long times[4];
	pthread_t thread;

	for (int i = 0; i < 20; i++) {
		times[0] = gt_boottime();
		GPUTRACE_ENTER("test", "timed");
		times[1] = gt_boottime();
		usleep(1000);
		times[2] = gt_boottime();
		GPUTRACE_LEAVE();
		times[3] = gt_boottime();
		printf("%lu %lu %lu %lu\n", times[0], times[1], times[2], times[3]);
	}
	fflush(stdout);
	for (int i = 0; i < 50; i++) {
		pthread_create(&thread, NULL, work, NULL);
		pthread_join(thread, NULL);
	}
	GPUTRACE_COUNTER_ADD("inherited", 5);
	{
		GPUTRACE_SCOPE("test", "forking");
		if (!fork()) {
			GPUTRACE_SCOPE("test", "child");
			GPUTRACE_COUNTER_ADD("inherited", 2);
			_exit(0);
		}
		wait(NULL);
	}
	GPUTRACE_ENTER("test", "crashing");
	GPUTRACE_COUNTER_ADD("inherited", 100);
	raise(SIGKILL);
}

/* 200,000 scopes, far faster than they can be read. */
static void flood(void)
{
	for (int i = 0; i < 100000; i++) {
		GPUTRACE_SCOPE("test", "outer");
		GPUTRACE_SCOPE("test", "inner");
		if (i == 0)
			forbid_system_calls();
	}
	_exit(0);
}

/* Says when a tracer comes and goes. SIGKILL ends it. */
static void forever(void)
{
	GPUTRACE_THREAD_NAME("the main thread of forever");
	GPUTRACE_GROUP("sound", "audio", 0);
	GPUTRACE_COUNTER_ADD("before any tracer", 7);
	for (int was_active = -1;; usleep(2000)) {
		if (was_active != GPUTRACE_ACTIVE()) {
			puts((was_active = GPUTRACE_ACTIVE()) ? "attached" : "alone");
			fflush(stdout);
		}
		GPUTRACE_ENTER("game", "tick");
		{
			GPUTRACE_SCOPE("sound", "mix");
			usleep(2000);
		}
		GPUTRACE_LEAVE();
		GPUTRACE_FRAME();
	}
}

static void short_frames(int count)
{
	for (; count; count--) {
		usleep(1000);
		GPUTRACE_FRAME();
	}
}

/*
 * Stops its tracer and gives up on it in a frame mark, with a scope open. Until the tracer is back,
 * it works for 300 ms. Prints the clock at both ends of that time.
 */
static void stall(void)
{
	uint64_t *lease = &gt.shared->control.leases[0];
	pid_t tracer = atoi(getenv("GPUTRACE_TRACER"));

	short_frames(10);
	GPUTRACE_ENTER("test", "open");
	kill(tracer, SIGSTOP);
	while (GPUTRACE_ACTIVE()) {
		GT_STORE(*lease, UINT64_MAX);
		for (int i = 0; i < 5000; i++)
			work(NULL);
		GT_STORE(*lease, 0);
		GPUTRACE_FRAME();
	}
	printf("%lu ", (unsigned long)gt_boottime());
	GPUTRACE_LEAVE();
	short_frames(300);
	printf("%lu\n", (unsigned long)gt_boottime());
	kill(tracer, SIGCONT);
	while (!GPUTRACE_ACTIVE())
		usleep(1000);
	work(NULL);
	short_frames(10);
}

/* Prints a scope's time in each frame: by the clock inside it, as read back, and from outside. */
static void named(void)
{
	for (int frame = 0; frame < 20; frame++) {
		uint64_t outside = gt_boottime(), inside;

		{
			GPUTRACE_SCOPEF("test", "level %d", frame);
			inside = gt_boottime();
			usleep(1000);
			inside = gt_boottime() - inside;
		}
		outside = gt_boottime() - outside;
		short_frames(1);
		printf("%lu %ld %lu\n", (unsigned long)inside,
		       (long)GPUTRACE_LAST_FRAME_NS("test", ""), (unsigned long)outside);
	}
}

static uint64_t random_word(void)
{
	static uint64_t state = 1;

	state = state * 6364136223846793005ull + 1442695040888963407ull;
	return state ^ state >> 29;
}

/* Records that look right and are not, then noise everywhere, then holes. */
static void scribble(void)
{
	uint64_t *words = (uint64_t *)gt.shared;

	work(NULL);
	usleep(100000);
	for (int round = 0; round < 30; round++, usleep(10000)) {
		for (int i = 0; i < 500; i++) {
			uint64_t payload[] = { random_word(), random_word(), random_word() % 4 };

			gt_self.tid = i % 2 ? (uint32_t)getpid() : (uint32_t)random_word() % 8;
			gt_put(&gt_self, random_word(), 1 + random_word() % GT_GPU,
			       random_word() % 4, random_word() % 256, payload, 3);
		}
	}
	for (int round = 0; round < 20; round++, usleep(10000)) {
		for (size_t i = 0; i < sizeof(*gt.shared) / 8; i++)
			words[i] = random_word() >> (round % 2 ? 52 : 0);
		if (round % 5 == 4 && madvise(words, sizeof(*gt.shared), MADV_REMOVE))
			err(1, "punching a hole");
	}
}

/* Offers a copy of the SDK's memory: of a later version, cut short, and one that can shrink. */
static void shrink(void)
{
	for (int i = 0; i < 3; i++) {
		int file = memfd_create("gputrace-sdk", MFD_ALLOW_SEALING);
		struct gt_control control = gt.shared->control;

		control.version += i == 0;
		if (write(file, &control, sizeof(control)) < 0 ||
		    ftruncate(file, i == 1 ? GT_PAGE : sizeof(*gt.shared)) ||
		    fcntl(file, F_ADD_SEALS, i == 2 ? 0 : F_SEAL_SHRINK))
			err(1, "making a copy");
		mmap(NULL, GT_PAGE, PROT_READ | PROT_EXEC, MAP_SHARED, file, 0);
		usleep(100000);
		if (!ftruncate(file, 0) != (i == 2))
			errx(1, "a seal does not hold");
	}
	usleep(200000);
	work(NULL);
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		void (*run)(void);
	} scenarios[] = {
		{ "endings", endings },	  { "flood", flood },	{ "forever", forever },
		{ "scribble", scribble }, { "shrink", shrink }, { "stall", stall },
		{ "named", named },
	};

	for (size_t i = 0; argc == 2 && i < sizeof(scenarios) / sizeof(*scenarios); i++) {
		if (!strcmp(argv[1], scenarios[i].name)) {
			scenarios[i].run();
			return 0;
		}
	}
	errx(2, "usage: lifecycle SCENARIO");
}
