/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/*
 * gputrace's scopes, counters, frame marks and GPU scopes, for C and C++ on x86-64 Linux, with GCC
 * or Clang. docs/sdk.md is the manual.
 *
 * Define GPUTRACE_IMPLEMENTATION in one source file, before it includes anything. Define
 * GPUTRACE_DISABLE everywhere to compile it all out; arguments are then not evaluated.
 * Names that end in an underscore are private.
 */
#if defined(GPUTRACE_IMPLEMENTATION) && !defined(_GNU_SOURCE)
#define _GNU_SOURCE
#endif

#ifndef GPUTRACE_H
#define GPUTRACE_H

#include <stddef.h>
#include <stdint.h>

/* Scopes last until the end of the block. `group` and `name` are literals; `color` is 0xRRGGBB. */
#define GPUTRACE_SCOPE(group, name)		 GPUTRACE_SCOPE_(1, group, name, 0)
#define GPUTRACE_SCOPE_COLOR(group, name, color) GPUTRACE_SCOPE_(1, group, name, color)
#define GPUTRACE_SCOPE_IF(wanted, group, name)	 GPUTRACE_SCOPE_(wanted, group, name, 0)
/* Named at run time, as by printf. */
#define GPUTRACE_SCOPEF(group, ...)                                                                \
	GPUTRACE_GUARD_(1,                                                                         \
			GPUTRACE_AT_(group, "", 0, gputrace_enterf_(GPUTRACE_SITE_, __VA_ARGS__)))
/* The rest of the block does not count as time of the scopes around it. */
#define GPUTRACE_EXCLUDE(name) GPUTRACE_SCOPE_(1, NULL, name, 0)
/* A scope that is not a block. The same thread leaves it, innermost first. */
#define GPUTRACE_ENTER(group, name)                                                                \
	GPUTRACE_IF_ON_(GPUTRACE_AT_(group, name, 0, gputrace_enter_(GPUTRACE_SITE_)))
#define GPUTRACE_LEAVE() GPUTRACE_IF_ON_(gputrace_leave_())
/* Adds to a count of the innermost scope, such as its triangles. */
#define GPUTRACE_COUNT(name, amount)                                                               \
	GPUTRACE_IF_ON_(GPUTRACE_AT_(NULL, name, 0, gputrace_count_(GPUTRACE_SITE_, amount)))
/* Gives a group its category, and the colour of its scopes that have none. */
#define GPUTRACE_GROUP(group, category, color) GPUTRACE_DO_(gputrace_group_(group, category, color))
#define GPUTRACE_THREAD_NAME(name)	       GPUTRACE_DO_(gputrace_thread_name_(name))

/* A span that any thread may end, in any later frame. Named as by printf; gives a uint64_t. */
#define GPUTRACE_SPAN_BEGIN(group, ...)                                                            \
	(GPUTRACE_ACTIVE() ? GPUTRACE_OR_(0, GPUTRACE_AT_(group, "", 0,                            \
							  gputrace_span_begin_(GPUTRACE_SITE_,     \
									       __VA_ARGS__)))      \
			   : 0)
#define GPUTRACE_SPAN_END(span) GPUTRACE_IF_ON_(gputrace_span_end_(span))

/* Ends a frame and samples the counters. */
#define GPUTRACE_FRAME() GPUTRACE_IF_ON_(gputrace_frame_())
/* Asks the flight recorder for a dump. */
#define GPUTRACE_TRIGGER(reason) GPUTRACE_IF_ON_(gputrace_trigger_(reason))
/* A scope's nanoseconds in the last frame, or -1 while that is not known. */
#define GPUTRACE_LAST_FRAME_NS(group, name)                                                        \
	(GPUTRACE_ACTIVE()                                                                         \
		 ? GPUTRACE_OR_(-1, GPUTRACE_AT_(group, name, 0,                                   \
						 gputrace_last_frame_ns_(GPUTRACE_SITE_)))         \
		 : -1)

/* Counters keep their value with no tracer. `name` is a literal, such as "memory/textures". */
#define GPUTRACE_COUNTER_ADD(name, amount)                                                         \
	GPUTRACE_DO_(GPUTRACE_AT_(NULL, name, 0, gputrace_counter_add_(GPUTRACE_SITE_, amount)))
#define GPUTRACE_COUNTER_SUB(name, amount) GPUTRACE_COUNTER_ADD(name, -(int64_t)(amount))
#define GPUTRACE_COUNTER_SET(name, value)                                                          \
	GPUTRACE_DO_(GPUTRACE_AT_(NULL, name, 0, gputrace_counter_set_(GPUTRACE_SITE_, value)))
#define GPUTRACE_COUNTER_SET_DOUBLE(name, value)                                                   \
	GPUTRACE_DO_(GPUTRACE_AT_(NULL, name, 0, gputrace_counter_real_(GPUTRACE_SITE_, value)))
/* The rest take any string, and look it up under a lock. A limit of 0 is none. */
#define GPUTRACE_COUNTER_SET_NAMED(name, value) GPUTRACE_DO_(gputrace_counter_named_(name, value))
#define GPUTRACE_COUNTER_CONFIG(name, format, limit)                                               \
	GPUTRACE_DO_(gputrace_counter_config_(name, format, limit))
/* Reads a signed integer of 32 or 64 bits whenever the counters are sampled. */
#define GPUTRACE_COUNTER_WATCH(name, pointer)                                                      \
	GPUTRACE_DO_(gputrace_counter_watch_(name, pointer, sizeof(*(pointer))))
#define GPUTRACE_COUNTER_UNWATCH(name) GPUTRACE_DO_(gputrace_counter_watch_(name, NULL, 0))
#define GPUTRACE_SAMPLE_COUNTERS()     GPUTRACE_IF_ON_(gputrace_sample_counters_())

enum gputrace_format { GPUTRACE_PLAIN, GPUTRACE_BYTES };

/* Each gives a struct gputrace_queue *, or NULL, which is safe to use and records nothing. */
#define GPUTRACE_QUEUE(name, timer) GPUTRACE_OR_(GPUTRACE_NO_QUEUE_, gputrace_queue_(name, timer))
/* With the context current. `get_proc` is eglGetProcAddress or the like. */
#define GPUTRACE_QUEUE_OPENGL(name, get_proc)                                                      \
	GPUTRACE_OR_(GPUTRACE_NO_QUEUE_, gputrace_queue_opengl_(name, (gputrace_proc)(get_proc)))
/* The device needs hostQueryReset, and should have VK_EXT_calibrated_timestamps. */
#define GPUTRACE_QUEUE_VULKAN(name, device, get_device_proc, timestamp_period, valid_bits)         \
	GPUTRACE_OR_(GPUTRACE_NO_QUEUE_,                                                           \
		     gputrace_queue_vulkan_(name, device, (gputrace_proc)(get_device_proc),        \
					    timestamp_period, valid_bits))
/* Takes the results that are ready, without waiting. Call it once a frame. */
#define GPUTRACE_QUEUE_COLLECT(queue) GPUTRACE_DO_(gputrace_queue_collect_(queue))
/* Once the GPU is idle. */
#define GPUTRACE_QUEUE_DESTROY(queue) GPUTRACE_DO_(gputrace_queue_destroy_(queue))

/* `commands` points to a struct gputrace_commands; `native` is a VkCommandBuffer, or NULL. */
#define GPUTRACE_GPU_BEGIN(commands, queue, native)                                                \
	GPUTRACE_DO_(gputrace_gpu_begin_(commands, queue, native))
#define GPUTRACE_GPU_SCOPE(commands, group, name)                                                  \
	GPUTRACE_GPU_GUARD_(                                                                       \
		commands,                                                                          \
		GPUTRACE_AT_(group, name, 0, gputrace_gpu_enter_(commands, GPUTRACE_SITE_, NULL)))
/* Named at run time by a string, which is copied. */
#define GPUTRACE_GPU_SCOPE_NAMED(commands, group, text)                                            \
	GPUTRACE_GPU_GUARD_(                                                                       \
		commands,                                                                          \
		GPUTRACE_AT_(group, "", 0, gputrace_gpu_enter_(commands, GPUTRACE_SITE_, text)))
#define GPUTRACE_GPU_ENTER(commands, group, name)                                                  \
	GPUTRACE_DO_(                                                                              \
		GPUTRACE_AT_(group, name, 0, gputrace_gpu_enter_(commands, GPUTRACE_SITE_, NULL)))
#define GPUTRACE_GPU_LEAVE(commands) GPUTRACE_DO_(gputrace_gpu_leave_(commands))
/* Just before the command buffer's one submission, or instead of it. */
#define GPUTRACE_GPU_SUBMIT(commands)  GPUTRACE_DO_(gputrace_gpu_submit_(commands, 1))
#define GPUTRACE_GPU_DISCARD(commands) GPUTRACE_DO_(gputrace_gpu_submit_(commands, 0))

/* A queue's timer uses the queries below this number. */
#define GPUTRACE_QUERIES 8192

/* An application's own source of GPU timestamps. */
struct gputrace_timer {
	void *user;
	/* Records a command that stores the time in `query`. Any recording thread calls it. */
	void (*write)(void *user, void *native, uint32_t query);
	/* Returns 0 at once if the result is not there yet. */
	int (*read)(void *user, uint32_t query, uint64_t *ticks);
	/* The rest may be NULL. Makes a query ready for another write. */
	void (*reset)(void *user, uint32_t query);
	/* The GPU's clock at this moment, or 0. Without it, times are estimated from submissions.
	 */
	int (*now)(void *user, uint64_t *ticks);
	void (*destroy)(void *user);
	double ns_per_tick;
	uint32_t valid_bits;
};

/* The scopes of one command buffer. One thread uses it at a time. Its fields are private. */
struct gputrace_commands {
	struct gputrace_queue *queue;
	void *native;
	uint32_t open, first, last, skipped;
};

typedef void (*gputrace_proc)(void);

struct gputrace_site_ {
	const char *group, *name;
	uint32_t color, id;
};

#ifdef __cplusplus
extern "C" {
#endif
#define GPUTRACE_PRINTF_ __attribute__((format(printf, 2, 3)))
/* A page of its own, over which the shared memory is mapped: the test for a tracer is one load. */
extern uint32_t gputrace_gate_[1024];
int gputrace_enter_(struct gputrace_site_ *site);
int gputrace_enter_text_(struct gputrace_site_ *site, const char *text, size_t length);
GPUTRACE_PRINTF_ int gputrace_enterf_(struct gputrace_site_ *site, const char *format, ...);
void gputrace_leave_(void);
void gputrace_count_(struct gputrace_site_ *site, int64_t amount);
void gputrace_group_(const char *group, const char *category, uint32_t color);
void gputrace_thread_name_(const char *name);
GPUTRACE_PRINTF_ uint64_t gputrace_span_begin_(struct gputrace_site_ *site, const char *format,
					       ...);
uint64_t gputrace_span_begin_text_(struct gputrace_site_ *site, const char *text);
void gputrace_span_end_(uint64_t span);
void gputrace_frame_(void);
void gputrace_trigger_(const char *reason);
int64_t gputrace_last_frame_ns_(struct gputrace_site_ *site);
void gputrace_counter_add_(struct gputrace_site_ *site, int64_t amount);
void gputrace_counter_set_(struct gputrace_site_ *site, int64_t value);
void gputrace_counter_real_(struct gputrace_site_ *site, double value);
void gputrace_counter_named_(const char *name, int64_t value);
void gputrace_counter_config_(const char *name, enum gputrace_format format, int64_t limit);
void gputrace_counter_watch_(const char *name, const volatile void *variable, size_t size);
void gputrace_sample_counters_(void);
struct gputrace_queue *gputrace_queue_(const char *name, const struct gputrace_timer *timer);
struct gputrace_queue *gputrace_queue_opengl_(const char *name, gputrace_proc get_proc);
struct gputrace_queue *gputrace_queue_vulkan_(const char *name, void *device,
					      gputrace_proc get_device_proc, double period,
					      uint32_t valid_bits);
void gputrace_queue_collect_(struct gputrace_queue *queue);
void gputrace_queue_destroy_(struct gputrace_queue *queue);
void gputrace_gpu_begin_(struct gputrace_commands *commands, struct gputrace_queue *queue,
			 void *native);
struct gputrace_commands *gputrace_gpu_enter_(struct gputrace_commands *commands,
					      struct gputrace_site_ *site, const char *text);
void gputrace_gpu_leave_(struct gputrace_commands *commands);
void gputrace_gpu_submit_(struct gputrace_commands *commands, int runs);
#ifdef __cplusplus
}
#endif

#define GPUTRACE_PASTE_(a, b) a##b
#define GPUTRACE_LOCAL_(n)    GPUTRACE_PASTE_(gputrace_scope_, n)
#define GPUTRACE_NO_QUEUE_    ((struct gputrace_queue *)0)
#define GPUTRACE_SCOPE_(wanted, group, name, color)                                                \
	GPUTRACE_GUARD_(wanted, GPUTRACE_AT_(group, name, color, gputrace_enter_(GPUTRACE_SITE_)))

#ifdef GPUTRACE_DISABLE

/* sizeof checks an expression and counts its variables as used, but leaves no code. */
#define GPUTRACE_ACTIVE()		       0
#define GPUTRACE_SITE_			       ((struct gputrace_site_ *)0)
#define GPUTRACE_AT_(group, name, color, call) (call)
#define GPUTRACE_DO_(call)		       ((void)sizeof((void)(call), 0))
#define GPUTRACE_IF_ON_(call)		       GPUTRACE_DO_(call)
#define GPUTRACE_OR_(otherwise, call)	       (GPUTRACE_DO_(call), otherwise)
#define GPUTRACE_GUARD_(wanted, enter)	       GPUTRACE_DO_((wanted) && (enter))
#define GPUTRACE_GPU_GUARD_(commands, enter)   GPUTRACE_DO_(enter)

#else

/* Whether a tracer is attached. */
#define GPUTRACE_ACTIVE()                                                                          \
	__builtin_expect(__atomic_load_n(gputrace_gate_, __ATOMIC_RELAXED) != 0, 0)
#define GPUTRACE_SITE_ (&gputrace_here_)
#define GPUTRACE_AT_(group, name, color, call)                                                     \
	__extension__({                                                                            \
		static struct gputrace_site_ gputrace_here_ = { group, "" name, color, 0 };        \
		call;                                                                              \
	})
#define GPUTRACE_DO_(call)	      ((void)(call))
#define GPUTRACE_IF_ON_(call)	      (GPUTRACE_ACTIVE() ? (void)(call) : (void)0)
#define GPUTRACE_OR_(otherwise, call) (call)
#define GPUTRACE_GUARD_(wanted, enter)                                                             \
	__attribute__((cleanup(gputrace_close_), unused)) const int GPUTRACE_LOCAL_(__COUNTER__) = \
		GPUTRACE_ACTIVE() && (wanted) && (enter)
#define GPUTRACE_GPU_GUARD_(commands, enter)                                                       \
	__attribute__((cleanup(gputrace_gpu_close_), unused)) struct gputrace_commands *           \
	GPUTRACE_LOCAL_(__COUNTER__) = (enter)

static inline void gputrace_close_(const int *entered)
{
	if (__builtin_expect(*entered, 0))
		gputrace_leave_();
}

static inline void gputrace_gpu_close_(struct gputrace_commands **commands)
{
	gputrace_gpu_leave_(*commands);
}

#endif /* GPUTRACE_DISABLE */
#endif /* GPUTRACE_H */

#if defined(GPUTRACE_IMPLEMENTATION) && !defined(GPUTRACE_DISABLE) && !defined(GPUTRACE_DONE_)
#define GPUTRACE_DONE_

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* ---- The shared memory. crates/record/src/sources/sdk/layout.rs describes it too. ---- */

/* A power of two from 16 KiB to 64 MiB. A scope takes 32 bytes. */
#ifndef GPUTRACE_RING_BYTES
#define GPUTRACE_RING_BYTES (1 << 20)
#endif
/* How many threads can record at once, up to 4096. */
#ifndef GPUTRACE_MAX_THREADS
#define GPUTRACE_MAX_THREADS 256
#endif

#define GT_VERSION    1
#define GT_PAGE	      4096
#define GT_READERS    4
#define GT_NAMES      16384
#define GT_RING_WORDS (GPUTRACE_RING_BYTES / 8)
#define GT_DEPTH      128
#define GT_TEXT	      128
#define GT_COUNTERS   1024
#define GT_READ_BACKS 255
/* In the gate, beside a bit for each tracer: one is about to attach. */
#define GT_EXPECTED 0x80000000u
/* In a time: it is the TSC, not CLOCK_BOOTTIME. */
#define GT_TSC	  (1ull << 63)
#define GT_SECOND 1000000000ull
/* The name that stands for those that the table has no room for. */
#define GT_OVERFLOW 1

#define GT_LOAD(place)	       __atomic_load_n(&(place), __ATOMIC_ACQUIRE)
#define GT_STORE(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELEASE)
#define GT_ADD(place, amount)  __atomic_add_fetch(&(place), amount, __ATOMIC_ACQ_REL)
#define GT_SWAP(place, value)  __atomic_exchange_n(&(place), value, __ATOMIC_ACQ_REL)
#define GT_HOT		       static inline __attribute__((always_inline))
#define GT_COLD		       static __attribute__((noinline, cold))

enum gt_name_kind { GT_LABEL = 1, GT_GROUP, GT_SCOPE, GT_COUNTER };
enum gt_name_flag { GT_IS_BYTES = 1, GT_IS_REAL = 2 };
enum gt_record_kind {
	GT_ENTER = 1,
	GT_LEAVE,
	GT_COUNT,
	GT_VALUE,
	GT_SPAN_BEGIN,
	GT_SPAN_END,
	GT_FRAME,
	GT_TRIGGER,
	GT_THREAD_NAME,
	GT_GPU,
};

struct gt_control {
	/* Tracers write these. `epoch` counts attachments; `session` is the first since none. */
	uint32_t gate, epoch, session, use_tsc, unused_0[12];
	/* Every version has the first two here. */
	char magic[8];
	uint32_t version, pid, max_names, rings, ring_words, unused_1[9];
	/* `revision` rises when a name that is already listed changes. */
	uint32_t names, revision;
	uint64_t dropped, unused_2[6];
	/* Until when each tracer is taken to be alive. */
	uint64_t leases[GT_READERS];
};

/* Positions count words and never wrap. */
struct gt_ring {
	uint64_t head, owner, unused_0[6];
	uint64_t tails[GT_READERS], unused_1[4];
};

struct gt_name {
	/* `muted` has the bits of the tracers that have switched it off. */
	uint8_t kind, muted, flags, read_back;
	/* A scope's group, or none for an excluded range. A group's category. */
	uint32_t parent, color, unused;
	int64_t value, limit;
	char text[96];
};

struct gt_shared {
	struct gt_control control;
	char rest_of_page[GT_PAGE - sizeof(struct gt_control)];
	struct gt_name names[GT_NAMES];
	struct gt_ring rings[GPUTRACE_MAX_THREADS];
	uint64_t words[GPUTRACE_MAX_THREADS][GT_RING_WORDS];
};

/* ---- The process's own state ---- */

struct gt_thread {
	uint64_t *words, head, limit;
	struct gt_ring *ring;
	uint32_t epoch, tid, depth;
	/* 0 for a scope that is not being recorded. */
	uint16_t open[GT_DEPTH];
	uint64_t starts[GT_DEPTH];
	char name[64];
};

__attribute__((aligned(GT_PAGE))) uint32_t gputrace_gate_[1024];
static __thread struct gt_thread gt_self;
static pthread_mutex_t gt_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_once_t gt_once = PTHREAD_ONCE_INIT;

static struct {
	/* NULL if it could not be made; the gate then stays shut. */
	struct gt_shared *shared;
	void *beacon;
	pthread_key_t exit_key;
	int child_file;
	uint32_t counter_count, read_back_count;
	uint64_t frames, spans, frame_time, frame_ns, frame_session;
	uint16_t index[2 * GT_NAMES];
	struct {
		uint32_t id, size;
		const volatile void *variable;
	} counters[GT_COUNTERS];
	struct {
		uint64_t ticks, gpu_ns, frames;
		int64_t last_ns;
	} read_backs[GT_READ_BACKS + 1];
} gt;

static uint64_t gt_boottime(void)
{
	struct timespec now;

	clock_gettime(CLOCK_BOOTTIME, &now);
	return (uint64_t)now.tv_sec * GT_SECOND + (uint64_t)now.tv_nsec;
}

GT_HOT uint64_t gt_now(void)
{
	return GT_LOAD(gt.shared->control.use_tsc) ? __builtin_ia32_rdtsc() | GT_TSC
						   : gt_boottime();
}

/* ---- Setting up, forking and ending ---- */

/* Sealed, so that a tracer can map it without fear of SIGBUS. */
static int gt_create_file(void)
{
	int file = memfd_create("gputrace-sdk", MFD_CLOEXEC | MFD_ALLOW_SEALING);

	if (file >= 0 && (ftruncate(file, sizeof(struct gt_shared)) ||
			  fcntl(file, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL))) {
		close(file);
		return -1;
	}
	return file;
}

/* Replaces the memory that there is, if any, and closes the file. */
static void gt_map(int file, uint32_t gate)
{
	const int writable = PROT_READ | PROT_WRITE;
	void *memory = mmap(NULL, sizeof(struct gt_shared), writable, MAP_SHARED, file, 0);
	struct gt_control *control = (struct gt_control *)memory;

	if (gt.shared) {
		munmap(gt.shared, sizeof(struct gt_shared));
		munmap(gt.beacon, GT_PAGE);
		gt.shared = NULL;
	}
	if (memory == MAP_FAILED || mmap(gputrace_gate_, GT_PAGE, writable, MAP_SHARED | MAP_FIXED,
					 file, 0) == MAP_FAILED) {
		mmap(gputrace_gate_, GT_PAGE, writable, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1,
		     0);
	} else {
		gt.shared = (struct gt_shared *)memory;
		madvise(memory, sizeof(struct gt_shared), MADV_DONTDUMP);
		memset(control, 0, offsetof(struct gt_control, names));
		memcpy(control->magic, "gputrace", sizeof(control->magic));
		control->version = GT_VERSION;
		control->pid = (uint32_t)getpid();
		control->max_names = GT_NAMES;
		control->rings = GPUTRACE_MAX_THREADS;
		control->ring_words = GT_RING_WORDS;
		control->dropped = 0;
		control->epoch = 1;
		control->gate = gate;
		/* Tracers hear of each executable mapping. This one is never run. */
		gt.beacon = mmap(NULL, GT_PAGE, PROT_READ | PROT_EXEC, MAP_SHARED, file, 0);
	}
	if (file >= 0)
		close(file);
}

/* Waits a second at most, so that a short program is not over before the tracer has it. */
static void gt_await_tracer(void)
{
	const struct timespec pause = { 0, 200000 };
	uint64_t deadline = gt_boottime() + GT_SECOND;

	while (GT_LOAD(gt.shared->control.gate) == GT_EXPECTED && gt_boottime() < deadline)
		nanosleep(&pause, NULL);
	__atomic_and_fetch(&gt.shared->control.gate, ~GT_EXPECTED, __ATOMIC_ACQ_REL);
}

static void gt_forget_ring(void)
{
	gt_self.ring = NULL;
	gt_self.head = gt_self.limit = gt_self.epoch = gt_self.depth = 0;
}

/* What is in the ring stays; the next owner writes after it. */
static void gt_thread_exit(void *unused)
{
	(void)unused;
	if (gt_self.ring)
		GT_STORE(gt_self.ring->owner, 0);
	gt_forget_ring();
}

/* The child gets memory of its own, with the names and counters as they are now. */
static void gt_before_fork(void)
{
	size_t size;

	pthread_mutex_lock(&gt_lock);
	gt.child_file = gt.shared ? gt_create_file() : -1;
	if (gt.child_file < 0)
		return;
	size = GT_PAGE + gt.shared->control.names * sizeof(struct gt_name);
	if (write(gt.child_file, gt.shared, size) != (ssize_t)size) {
		close(gt.child_file);
		gt.child_file = -1;
	}
}

static void gt_in_parent(void)
{
	if (gt.child_file >= 0)
		close(gt.child_file);
	pthread_mutex_unlock(&gt_lock);
}

static void gt_in_child(void)
{
	gt_forget_ring();
	gt_map(gt.child_file, GT_LOAD(gputrace_gate_[0]) ? GT_EXPECTED : 0);
	pthread_mutex_unlock(&gt_lock);
}

static void gt_set_up(void)
{
	const char *variable = getenv("GPUTRACE_TRACER");
	int saved = errno, tracer = variable ? atoi(variable) : 0;
	int expected = tracer > 0 && (!kill(tracer, 0) || errno == EPERM);

	if (!pthread_key_create(&gt.exit_key, gt_thread_exit))
		gt_map(gt_create_file(), expected ? GT_EXPECTED : 0);
	if (gt.shared) {
		gt.shared->names[GT_OVERFLOW].kind = GT_LABEL;
		strcpy(gt.shared->names[GT_OVERFLOW].text, "[too many names]");
		GT_STORE(gt.shared->control.names, GT_OVERFLOW + 1);
		pthread_atfork(gt_before_fork, gt_in_parent, gt_in_child);
		gt_await_tracer();
	}
	errno = saved;
}

__attribute__((constructor)) static void gt_start(void)
{
	pthread_once(&gt_once, gt_set_up);
}

/* After dlclose, a thread's exit must not call into this code. */
__attribute__((destructor)) static void gt_end(void)
{
	if (gt.shared)
		pthread_key_delete(gt.exit_key);
}

/* ---- Names ---- */

/* Needs the lock. */
static uint32_t gt_intern(enum gt_name_kind kind, uint32_t group, const char *text)
{
	struct gt_name *names = gt.shared->names;
	size_t length = strnlen(text, sizeof(names->text) - 1);
	uint32_t slot = group, id;

	for (size_t i = 0; i < length; i++)
		slot = (slot ^ (unsigned char)text[i]) * 16777619u;
	for (; (id = gt.index[slot %= 2 * GT_NAMES]); slot++) {
		if (names[id].kind == kind && (kind != GT_SCOPE || names[id].parent == group) &&
		    !strncmp(names[id].text, text, sizeof(names->text) - 1))
			return id;
	}
	id = gt.shared->control.names;
	if (id >= GT_NAMES || (kind == GT_COUNTER && gt.counter_count == GT_COUNTERS))
		return GT_OVERFLOW;
	names[id].kind = (uint8_t)kind;
	names[id].parent = group;
	memcpy(names[id].text, text, length);
	gt.index[slot] = (uint16_t)id;
	GT_STORE(gt.shared->control.names, id + 1);
	if (kind == GT_COUNTER) {
		gt.counters[gt.counter_count].id = id;
		GT_ADD(gt.counter_count, 1);
	}
	return id;
}

/* Takes the lock, unless there is no shared memory. */
static int gt_lock_names(void)
{
	gt_start();
	return gt.shared && !pthread_mutex_lock(&gt_lock);
}

static void gt_unlock_changed_names(void)
{
	GT_ADD(gt.shared->control.revision, 1);
	pthread_mutex_unlock(&gt_lock);
}

GT_COLD uint32_t gt_register(struct gputrace_site_ *site, enum gt_name_kind kind)
{
	uint32_t id;

	if (!gt_lock_names())
		return 0;
	id = gt_intern(kind, site->group ? gt_intern(GT_GROUP, 0, site->group) : 0, site->name);
	if (site->color) {
		gt.shared->names[id].color = site->color;
		GT_ADD(gt.shared->control.revision, 1);
	}
	pthread_mutex_unlock(&gt_lock);
	GT_STORE(site->id, id);
	return id;
}

GT_HOT uint32_t gt_id(struct gputrace_site_ *site, enum gt_name_kind kind)
{
	uint32_t id = GT_LOAD(site->id);

	return id ? id : gt_register(site, kind);
}

GT_HOT int gt_is_wanted(uint32_t id)
{
	return (GT_LOAD(gt.shared->control.gate) &
		~(uint32_t)GT_LOAD(gt.shared->names[id].muted)) != 0;
}

void gputrace_group_(const char *group, const char *category, uint32_t color)
{
	if (gt_lock_names()) {
		struct gt_name *name = &gt.shared->names[gt_intern(GT_GROUP, 0, group)];

		name->parent = gt_intern(GT_LABEL, 0, category);
		name->color = color;
		gt_unlock_changed_names();
	}
}

/* ---- A thread's ring ---- */

/* Room that only the ends of scopes may use, so that a recorded scope always gets its end. */
#define GT_RESERVE (2 * GT_DEPTH)

static void gt_claim_ring(struct gt_thread *self)
{
	for (int i = 0; i < GPUTRACE_MAX_THREADS && !self->ring; i++) {
		struct gt_ring *ring = &gt.shared->rings[i];

		if (GT_LOAD(ring->owner) || GT_SWAP(ring->owner, 1))
			continue;
		self->ring = ring;
		self->words = gt.shared->words[i];
		self->head = ring->head;
		pthread_setspecific(gt.exit_key, self);
	}
}

/* Sees how far the tracers have read. Counts the record as dropped if that is not far enough. */
GT_COLD int gt_make_room(struct gt_thread *self, size_t words)
{
	struct gt_control *control = &gt.shared->control;
	uint64_t limit;

	gt_claim_ring(self);
	limit = self->ring ? self->head + GT_RING_WORDS : 0;
	for (int reader = 0; reader < GT_READERS && self->ring; reader++) {
		uint64_t own = GT_LOAD(self->ring->tails[reader]) + GT_RING_WORDS;

		if (!(GT_LOAD(control->gate) >> reader & 1))
			continue;
		/* A tracer that was killed has left its bit behind. */
		if (self->head + words > own && GT_LOAD(control->leases[reader]) < gt_boottime())
			__atomic_and_fetch(&control->gate, ~(1u << reader), __ATOMIC_ACQ_REL);
		else if (own < limit)
			limit = own;
	}
	self->limit = limit;
	if (self->head + words <= limit)
		return 1;
	GT_ADD(control->dropped, 1);
	return 0;
}

GT_HOT int gt_has_room(struct gt_thread *self, size_t payload_words)
{
	size_t words = 2 + payload_words + GT_RESERVE;

	return __builtin_expect(self->head + words <= self->limit, 1) || gt_make_room(self, words);
}

/* A record is its time, a word that says what it is, and `words` more. */
GT_HOT void gt_put(struct gt_thread *self, uint64_t time, enum gt_record_kind kind, uint32_t id,
		   uint32_t depth, const uint64_t *payload, size_t words)
{
	uint64_t head = self->head, *ring = self->words;

	ring[head++ % GT_RING_WORDS] = time;
	ring[head++ % GT_RING_WORDS] = (uint64_t)kind | (uint64_t)depth << 8 | (uint64_t)id << 16 |
				       (uint64_t)words << 32 | (uint64_t)self->tid << 40;
	for (size_t i = 0; i < words; i++)
		ring[head++ % GT_RING_WORDS] = payload[i];
	self->head = head;
	GT_STORE(self->ring->head, head);
}

/* Up to three numbers, then text. Returns the record's time, or 0 if there was no room. */
static uint64_t gt_emit(struct gt_thread *self, enum gt_record_kind kind, uint32_t id,
			uint32_t depth, const uint64_t *numbers, size_t count, const char *text,
			size_t length)
{
	uint64_t payload[3 + GT_TEXT / 8] = { 0 }, now;
	size_t kept = length < GT_TEXT ? length : GT_TEXT - 1, words = count + (kept + 7) / 8;

	if (!gt_has_room(self, words))
		return 0;
	if (count)
		memcpy(payload, numbers, count * 8);
	if (kept)
		memcpy(payload + count, text, kept);
	now = gt_now();
	gt_put(self, now, kind, id, depth, payload, words);
	return now;
}

/* The thread's first record, or its first since a tracer attached. */
GT_COLD void gt_greet(struct gt_thread *self)
{
	struct gt_control *control = &gt.shared->control;
	int saved = errno;

	gt_await_tracer();
	/* While nobody was attached, GPUTRACE_LEAVE did nothing. */
	if (self->epoch < GT_LOAD(control->session))
		self->depth = 0;
	self->epoch = GT_LOAD(control->epoch);
	if (!self->ring)
		self->tid = (uint32_t)syscall(SYS_gettid);
	if (self->name[0])
		gt_emit(self, GT_THREAD_NAME, 0, 0, NULL, 0, self->name, strlen(self->name));
	errno = saved;
}

GT_HOT struct gt_thread *gt_current(void)
{
	struct gt_thread *self = &gt_self;

	/* In a shared library each use of gt_self is a call; this hides where the address is from.
	 */
	__asm__("" : "+r"(self));
	if (__builtin_expect(self->epoch != GT_LOAD(gt.shared->control.epoch), 0))
		gt_greet(self);
	return self;
}

void gputrace_thread_name_(const char *name)
{
	snprintf(gt_self.name, sizeof(gt_self.name), "%s", name);
	if (GPUTRACE_ACTIVE())
		gt_greet(&gt_self);
}

/* ---- Scopes, spans and frames ---- */

GT_HOT int gt_enter(struct gputrace_site_ *site, const char *text, size_t length)
{
	struct gt_thread *self = gt_current();
	uint32_t id = gt_id(site, GT_SCOPE), depth = self->depth++;

	if (depth >= GT_DEPTH) {
		GT_ADD(gt.shared->control.dropped, 1);
		return 1;
	}
	self->open[depth] = 0;
	if (!gt_is_wanted(id))
		return 1;
	if (text) {
		self->starts[depth] = gt_emit(self, GT_ENTER, id, depth, NULL, 0, text, length);
		if (self->starts[depth])
			self->open[depth] = (uint16_t)id;
	} else if (gt_has_room(self, 0)) {
		self->open[depth] = (uint16_t)id;
		gt_put(self, self->starts[depth] = gt_now(), GT_ENTER, id, depth, NULL, 0);
	}
	return 1;
}

int gputrace_enter_(struct gputrace_site_ *site)
{
	return gt_enter(site, NULL, 0);
}

int gputrace_enter_text_(struct gputrace_site_ *site, const char *text, size_t length)
{
	return gt_enter(site, text, length);
}

#define GT_FORMAT(text, format)                                                                    \
	do {                                                                                       \
		va_list arguments;                                                                 \
		va_start(arguments, format);                                                       \
		if (vsnprintf(text, sizeof(text), format, arguments) < 0)                          \
			text[0] = 0;                                                               \
		va_end(arguments);                                                                 \
	} while (0)

int gputrace_enterf_(struct gputrace_site_ *site, const char *format, ...)
{
	char text[GT_TEXT];

	GT_FORMAT(text, format);
	return gputrace_enter_text_(site, text, strlen(text));
}

void gputrace_leave_(void)
{
	struct gt_thread *self;
	uint32_t depth, id, read_back;
	uint64_t now;

	/* A child whose memory could not be made still ends the scopes that it was forked in. */
	if (!gt.shared)
		return;
	self = gt_current();
	if (!self->depth || (depth = --self->depth) >= GT_DEPTH || !(id = self->open[depth]))
		return;
	now = gt_now();
	gt_put(self, now, GT_LEAVE, id, depth, NULL, 0);
	read_back = GT_LOAD(gt.shared->names[id].read_back);
	if (__builtin_expect(read_back, 0)) {
		while (depth--)
			if (self->open[depth] == id)
				return;
		GT_ADD(gt.read_backs[read_back].ticks, now - self->starts[self->depth]);
	}
}

void gputrace_count_(struct gputrace_site_ *site, int64_t amount)
{
	struct gt_thread *self = gt_current();
	uint32_t depth = self->depth - 1;
	uint64_t number = (uint64_t)amount;

	if (depth < GT_DEPTH && self->open[depth])
		gt_emit(self, GT_COUNT, gt_id(site, GT_LABEL), depth, &number, 1, NULL, 0);
}

uint64_t gputrace_span_begin_text_(struct gputrace_site_ *site, const char *text)
{
	struct gt_thread *self = gt_current();
	uint32_t id = gt_id(site, GT_SCOPE);
	uint64_t span = GT_ADD(gt.spans, 1);

	if (!gt_is_wanted(id))
		return 0;
	return gt_emit(self, GT_SPAN_BEGIN, id, 0, &span, 1, text, strlen(text)) ? span : 0;
}

uint64_t gputrace_span_begin_(struct gputrace_site_ *site, const char *format, ...)
{
	char text[GT_TEXT];

	GT_FORMAT(text, format);
	return gputrace_span_begin_text_(site, text);
}

void gputrace_span_end_(uint64_t span)
{
	if (span)
		gt_emit(gt_current(), GT_SPAN_END, 0, 0, &span, 1, NULL, 0);
}

void gputrace_trigger_(const char *reason)
{
	gt_emit(gt_current(), GT_TRIGGER, 0, 0, NULL, 0, reason, strlen(reason));
}

/* The frame's length on both clocks turns ticks into nanoseconds. */
static void gt_close_read_backs(uint32_t count)
{
	uint64_t time = gt_now(), ns = gt_boottime(), session = GT_LOAD(gt.shared->control.session);
	uint64_t ticks = time - GT_SWAP(gt.frame_time, time),
		 length = ns - GT_SWAP(gt.frame_ns, ns);
	int whole = GT_SWAP(gt.frame_session, session) == session && ticks;

	for (uint32_t i = 1; i <= count; i++) {
		double share =
			(double)GT_SWAP(gt.read_backs[i].ticks, 0) / (double)(ticks + !ticks);
		uint64_t gpu_ns = GT_SWAP(gt.read_backs[i].gpu_ns, 0);
		int known = GT_ADD(gt.read_backs[i].frames, 1) > 1 && whole;

		GT_STORE(gt.read_backs[i].last_ns,
			 known ? (int64_t)(share * (double)length) + (int64_t)gpu_ns : -1);
	}
}

void gputrace_frame_(void)
{
	uint64_t number = GT_ADD(gt.frames, 1);
	uint32_t read_backs = GT_LOAD(gt.read_back_count);

	gputrace_sample_counters_();
	gt_emit(gt_current(), GT_FRAME, 0, 0, &number, 1, NULL, 0);
	if (read_backs)
		gt_close_read_backs(read_backs);
}

/* Only the scopes that have been asked for are added up. */
int64_t gputrace_last_frame_ns_(struct gputrace_site_ *site)
{
	uint32_t id = gt_id(site, GT_SCOPE);
	struct gt_name *name = &gt.shared->names[id];

	if (!GT_LOAD(name->read_back) && gt_lock_names()) {
		if (!name->read_back && gt.read_back_count < GT_READ_BACKS) {
			gt.read_backs[gt.read_back_count + 1].last_ns = -1;
			GT_STORE(name->read_back, (uint8_t)GT_ADD(gt.read_back_count, 1));
		}
		pthread_mutex_unlock(&gt_lock);
	}
	if (!name->read_back || !gt_is_wanted(id) ||
	    GT_LOAD(gt.frame_session) != GT_LOAD(gt.shared->control.session))
		return -1;
	return GT_LOAD(gt.read_backs[name->read_back].last_ns);
}

/* ---- Counters. Their values live in the shared memory, where a tracer finds them. ---- */

static struct gt_name *gt_counter(struct gputrace_site_ *site)
{
	static struct gt_name nowhere;
	uint32_t id = gt_id(site, GT_COUNTER);

	return gt.shared ? &gt.shared->names[id] : &nowhere;
}

void gputrace_counter_add_(struct gputrace_site_ *site, int64_t amount)
{
	GT_ADD(gt_counter(site)->value, amount);
}

void gputrace_counter_set_(struct gputrace_site_ *site, int64_t value)
{
	GT_STORE(gt_counter(site)->value, value);
}

void gputrace_counter_real_(struct gputrace_site_ *site, double value)
{
	struct gt_name *counter = gt_counter(site);
	int64_t bits;

	if (!(GT_LOAD(counter->flags) & GT_IS_REAL) && gt_lock_names()) {
		GT_STORE(counter->flags, (uint8_t)(counter->flags | GT_IS_REAL));
		gt_unlock_changed_names();
	}
	memcpy(&bits, &value, sizeof(bits));
	GT_STORE(counter->value, bits);
}

void gputrace_counter_named_(const char *name, int64_t value)
{
	struct gputrace_site_ site = { NULL, name, 0, 0 };

	gputrace_counter_set_(&site, value);
}

void gputrace_counter_config_(const char *name, enum gputrace_format format, int64_t limit)
{
	if (gt_lock_names()) {
		struct gt_name *counter = &gt.shared->names[gt_intern(GT_COUNTER, 0, name)];
		int bytes = format == GPUTRACE_BYTES ? GT_IS_BYTES : 0;

		GT_STORE(counter->flags, (uint8_t)((counter->flags & GT_IS_REAL) | bytes));
		counter->limit = limit;
		gt_unlock_changed_names();
	}
}

/* Needs the lock, which keeps the variable from being unwatched and freed. */
static void gt_read_variable(uint32_t i)
{
	const volatile void *variable = gt.counters[i].variable;

	if (variable && gt.counters[i].size == 4)
		GT_STORE(gt.shared->names[gt.counters[i].id].value,
			 *(const volatile int32_t *)variable);
	else if (variable && gt.counters[i].size == 8)
		GT_STORE(gt.shared->names[gt.counters[i].id].value,
			 *(const volatile int64_t *)variable);
}

void gputrace_counter_watch_(const char *name, const volatile void *variable, size_t size)
{
	if (gt_lock_names()) {
		uint32_t id = gt_intern(GT_COUNTER, 0, name);

		for (uint32_t i = 0; i < gt.counter_count; i++) {
			if (gt.counters[i].id == id) {
				gt.counters[i].variable = variable;
				gt.counters[i].size = (uint32_t)size;
				gt_read_variable(i);
			}
		}
		pthread_mutex_unlock(&gt_lock);
	}
}

void gputrace_sample_counters_(void)
{
	struct gt_thread *self = gt_current();
	uint32_t count = GT_LOAD(gt.counter_count);

	/* Rather than wait, watched variables keep their last values. */
	if (count && !pthread_mutex_trylock(&gt_lock)) {
		for (uint32_t i = 0; i < count; i++)
			gt_read_variable(i);
		pthread_mutex_unlock(&gt_lock);
	}
	for (uint32_t i = 0; i < count; i++) {
		uint64_t value = (uint64_t)GT_LOAD(gt.shared->names[gt.counters[i].id].value);

		gt_emit(self, GT_VALUE, gt.counters[i].id, 0, &value, 1, NULL, 0);
	}
}

/* ---- GPU scopes ---- */

/* Slot n has queries 2n and 2n + 1. Slot 0 stands for none. */
#define GT_SLOTS (GPUTRACE_QUERIES / 2)

struct gt_slot {
	uint32_t taken, id, depth, outer;
	/* The scope of the same command buffer that ended next. */
	uint32_t next;
	/* In a command buffer's first slot: the next command buffer, and when this was submitted.
	 */
	uint32_t next_buffer;
	uint64_t submitted, ticks[2];
	char text[64];
};

struct gputrace_queue {
	struct gputrace_timer timer;
	uint32_t id, cursor, collecting;
	/* Lists of command buffers: newest first from any thread; oldest first for the collector.
	 */
	uint32_t submitted, pending;
	/* One moment on both clocks. */
	uint64_t anchor_ticks, anchor_ns;
	int measured;
	struct gt_slot slots[GT_SLOTS];
};

struct gputrace_queue *gputrace_queue_(const char *name, const struct gputrace_timer *timer)
{
	struct gputrace_site_ site = { NULL, name, 0, 0 };
	struct gputrace_queue *queue = NULL;

	if (timer->write && timer->read && timer->ns_per_tick > 0 && timer->valid_bits - 1 < 64 &&
	    gt_id(&site, GT_LABEL))
		queue = (struct gputrace_queue *)calloc(1, sizeof(*queue));
	if (queue) {
		queue->timer = *timer;
		queue->id = site.id;
	} else if (timer->destroy) {
		timer->destroy(timer->user);
	}
	return queue;
}

void gputrace_gpu_begin_(struct gputrace_commands *commands, struct gputrace_queue *queue,
			 void *native)
{
	memset(commands, 0, sizeof(*commands));
	commands->queue = queue;
	commands->native = native;
}

static uint32_t gt_take_slot(struct gputrace_queue *queue)
{
	for (int tries = 0; tries < 16; tries++) {
		uint32_t slot = GT_ADD(queue->cursor, 1) % GT_SLOTS;

		if (slot && !GT_SWAP(queue->slots[slot].taken, 1))
			return slot;
	}
	GT_ADD(gt.shared->control.dropped, 1);
	return 0;
}

struct gputrace_commands *gputrace_gpu_enter_(struct gputrace_commands *commands,
					      struct gputrace_site_ *site, const char *text)
{
	struct gputrace_queue *queue = commands->queue;
	uint32_t id = queue && GPUTRACE_ACTIVE() ? gt_id(site, GT_SCOPE) : 0;
	uint32_t index = id && gt_is_wanted(id) ? gt_take_slot(queue) : 0;
	struct gt_slot *slot;

	if (!index) {
		commands->skipped++;
		return commands;
	}
	slot = &queue->slots[index];
	slot->id = id;
	slot->outer = commands->open;
	slot->depth = commands->open ? queue->slots[commands->open].depth + 1 : 0;
	/* Until the scope ends, `next` keeps the count of unrecorded scopes around it. */
	slot->next = commands->skipped;
	snprintf(slot->text, sizeof(slot->text), "%s", text ? text : "");
	commands->skipped = 0;
	commands->open = index;
	queue->timer.write(queue->timer.user, commands->native, 2 * index);
	return commands;
}

void gputrace_gpu_leave_(struct gputrace_commands *commands)
{
	struct gputrace_queue *queue = commands->queue;
	uint32_t index = commands->open;

	if (commands->skipped) {
		commands->skipped--;
	} else if (index) {
		queue->timer.write(queue->timer.user, commands->native, 2 * index + 1);
		commands->open = queue->slots[index].outer;
		commands->skipped = queue->slots[index].next;
		queue->slots[index].next = 0;
		*(commands->last ? &queue->slots[commands->last].next : &commands->first) = index;
		commands->last = index;
	}
}

static void gt_free_slots(struct gputrace_queue *queue, uint32_t index)
{
	while (index) {
		uint32_t next = queue->slots[index].next;

		for (uint32_t i = 0; i < 2 && queue->timer.reset; i++)
			queue->timer.reset(queue->timer.user, 2 * index + i);
		GT_STORE(queue->slots[index].taken, 0);
		index = next;
	}
}

/* Scopes that are still open carry over to the next submission. */
void gputrace_gpu_submit_(struct gputrace_commands *commands, int runs)
{
	struct gputrace_queue *queue = commands->queue;
	uint32_t first = commands->first;

	commands->first = commands->last = 0;
	if (first && runs) {
		uint32_t *next = &queue->slots[first].next_buffer;

		queue->slots[first].submitted = gt_boottime();
		*next = GT_LOAD(queue->submitted);
		while (!__atomic_compare_exchange_n(&queue->submitted, next, first, 1,
						    __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE))
			;
	} else if (!runs) {
		gt_free_slots(queue, first);
		while ((first = commands->open)) {
			commands->open = queue->slots[first].outer;
			queue->slots[first].next = 0;
			gt_free_slots(queue, first);
		}
	}
}

/* The clock may have wrapped, so ticks count from the anchor, in either direction. */
static uint64_t gt_gpu_time(const struct gputrace_queue *queue, uint64_t ticks)
{
	uint32_t unused_bits = 64 - queue->timer.valid_bits;
	int64_t since = (int64_t)((ticks - queue->anchor_ticks) << unused_bits) >> unused_bits;

	return queue->anchor_ns + (uint64_t)(int64_t)((double)since * queue->timer.ns_per_tick);
}

/* Reads the GPU's clock between two readings of the CPU's, and keeps the tightest of three. */
static void gt_calibrate(struct gputrace_queue *queue)
{
	uint64_t best = UINT64_MAX, ticks;

	if (!queue->timer.now || gt_boottime() - queue->anchor_ns < GT_SECOND / 4)
		return;
	for (int i = 0; i < 3; i++) {
		uint64_t before = gt_boottime();
		int known = queue->timer.now(queue->timer.user, &ticks);
		uint64_t gap = gt_boottime() - before;

		if (known && gap < best) {
			best = gap;
			queue->anchor_ticks = ticks;
			queue->anchor_ns = before + gap / 2;
			queue->measured = 1;
		}
	}
}

/* With no clock to read: work starts after its submission, and ends before it is collected. */
static void gt_estimate(struct gputrace_queue *queue, const struct gt_slot *slot,
			uint64_t submitted)
{
	uint64_t now = gt_boottime();

	if (!queue->anchor_ns || gt_gpu_time(queue, slot->ticks[0]) < submitted)
		queue->anchor_ns = submitted;
	else
		queue->anchor_ns = gt_gpu_time(queue, slot->ticks[0]);
	queue->anchor_ticks = slot->ticks[0];
	if (gt_gpu_time(queue, slot->ticks[1]) > now)
		queue->anchor_ns -= gt_gpu_time(queue, slot->ticks[1]) - now;
}

static int gt_read_results(struct gputrace_queue *queue, uint32_t first)
{
	for (uint32_t index = first; index; index = queue->slots[index].next)
		for (uint32_t i = 2; i--;)
			if (!queue->timer.read(queue->timer.user, 2 * index + i,
					       &queue->slots[index].ticks[i]))
				return 0;
	return 1;
}

static void gt_emit_results(struct gputrace_queue *queue, uint32_t first)
{
	gt_calibrate(queue);
	for (uint32_t i = first; i && !queue->measured; i = queue->slots[i].next)
		gt_estimate(queue, &queue->slots[i], queue->slots[first].submitted);
	for (uint32_t i = first; i; i = queue->slots[i].next) {
		const struct gt_slot *slot = &queue->slots[i];
		uint64_t numbers[3] = { gt_gpu_time(queue, slot->ticks[0]),
					gt_gpu_time(queue, slot->ticks[1]),
					queue->id | (uint64_t)queue->measured << 16 };
		uint32_t read_back = GT_LOAD(gt.shared->names[slot->id].read_back);

		gt_emit(gt_current(), GT_GPU, slot->id, slot->depth % 256, numbers, 3, slot->text,
			strlen(slot->text));
		if (read_back && numbers[1] > numbers[0])
			GT_ADD(gt.read_backs[read_back].gpu_ns, numbers[1] - numbers[0]);
	}
}

void gputrace_queue_collect_(struct gputrace_queue *queue)
{
	uint32_t *link, first, next;

	if (!queue || GT_SWAP(queue->collecting, 1))
		return;
	for (link = &queue->pending; *link;)
		link = &queue->slots[*link].next_buffer;
	for (first = GT_SWAP(queue->submitted, 0); first; first = next) {
		next = queue->slots[first].next_buffer;
		queue->slots[first].next_buffer = *link;
		*link = first;
	}
	for (link = &queue->pending; (first = *link);) {
		if (!gt_read_results(queue, first)) {
			link = &queue->slots[first].next_buffer;
			continue;
		}
		if (GPUTRACE_ACTIVE())
			gt_emit_results(queue, first);
		*link = queue->slots[first].next_buffer;
		gt_free_slots(queue, first);
	}
	GT_STORE(queue->collecting, 0);
}

void gputrace_queue_destroy_(struct gputrace_queue *queue)
{
	gputrace_queue_collect_(queue);
	if (queue && queue->timer.destroy)
		queue->timer.destroy(queue->timer.user);
	free(queue);
}

/* ---- OpenGL and Vulkan. What is used of each is declared here, so no header is needed. ---- */

#define GT_GET(function, proc) ((function) = (__typeof__(function))(proc))

enum { GT_GL_VERSION = 0x1f02, GT_GL_RESULT = 0x8866, GT_GL_AVAILABLE, GT_GL_TIMESTAMP = 0x8e28 };
enum { GT_GL_EXTENSIONS = 0x1f03, GT_GL_COUNTER_BITS = 0x8864 };

struct gt_opengl {
	void (*counter)(unsigned query, unsigned target);
	void (*result)(unsigned query, unsigned what, uint64_t *value);
	void (*integer)(unsigned what, uint64_t *value);
	void (*remove)(int count, const unsigned *queries);
	unsigned queries[GPUTRACE_QUERIES];
};

static void gt_opengl_write(void *user, void *native, uint32_t query)
{
	struct gt_opengl *gl = (struct gt_opengl *)user;

	(void)native;
	gl->counter(gl->queries[query], GT_GL_TIMESTAMP);
}

static int gt_opengl_read(void *user, uint32_t query, uint64_t *ticks)
{
	struct gt_opengl *gl = (struct gt_opengl *)user;
	uint64_t available = 0;

	gl->result(gl->queries[query], GT_GL_AVAILABLE, &available);
	if (available)
		gl->result(gl->queries[query], GT_GL_RESULT, ticks);
	return available != 0;
}

static int gt_opengl_now(void *user, uint64_t *ticks)
{
	*ticks = 0;
	((struct gt_opengl *)user)->integer(GT_GL_TIMESTAMP, ticks);
	return *ticks != 0;
}

static void gt_opengl_destroy(void *user)
{
	struct gt_opengl *gl = (struct gt_opengl *)user;

	gl->remove(GPUTRACE_QUERIES, gl->queries);
	free(gl);
}

struct gputrace_queue *gputrace_queue_opengl_(const char *name, gputrace_proc get_proc)
{
	gputrace_proc (*get)(const char *) = (gputrace_proc (*)(const char *))get_proc;
	struct gputrace_timer timer = {
		NULL, gt_opengl_write, gt_opengl_read, NULL, gt_opengl_now, gt_opengl_destroy, 1, 0
	};
	const char *(*string)(unsigned what), *text;
	void (*generate)(int count, unsigned *queries);
	void (*property)(unsigned target, unsigned what, uint32_t *value);
	struct gt_opengl *gl;
	int es;

	if (!GT_GET(string, get("glGetString")) || !(text = string(GT_GL_VERSION)))
		return NULL;
	es = !strncmp(text, "OpenGL ES", 9);
	if (es ? !strstr(string(GT_GL_EXTENSIONS), "GL_EXT_disjoint_timer_query")
	       : strncmp(text, "3.3", 3) < 0)
		return NULL;
	timer.user = gl = (struct gt_opengl *)calloc(1, sizeof(*gl));
#define GT_GET_GL(function, name) GT_GET(function, get(es ? name "EXT" : name))
	if (!gl || !GT_GET_GL(generate, "glGenQueries") || !GT_GET_GL(property, "glGetQueryiv") ||
	    !GT_GET_GL(gl->counter, "glQueryCounter") ||
	    !GT_GET_GL(gl->remove, "glDeleteQueries") ||
	    !GT_GET_GL(gl->result, "glGetQueryObjectui64v") ||
	    !GT_GET(gl->integer, get("glGetInteger64v"))) {
		free(gl);
		return NULL;
	}
	generate(GPUTRACE_QUERIES, gl->queries);
	property(GT_GL_TIMESTAMP, GT_GL_COUNTER_BITS, &timer.valid_bits);
	return gputrace_queue_(name, &timer);
}

enum { GT_VK_QUERY_POOL_INFO = 11, GT_VK_CALIBRATED_INFO = 1000184000, GT_VK_TIMESTAMP = 2 };
enum { GT_VK_RESULT_64_BIT = 1, GT_VK_BOTTOM_OF_PIPE = 0x2000 };

/* VkQueryPoolCreateInfo; with its zero flags as the device's time domain, the calibration's too. */
struct gt_vulkan_info {
	uint32_t structure;
	const void *next;
	uint32_t flags, query_type, count, statistics;
};

struct gt_vulkan {
	void *device;
	uint64_t pool;
	void (*write)(void *commands, uint32_t stage, uint64_t pool, uint32_t query);
	int (*results)(void *device, uint64_t pool, uint32_t first, uint32_t count, size_t size,
		       void *data, uint64_t stride, uint32_t flags);
	void (*reset)(void *device, uint64_t pool, uint32_t first, uint32_t count);
	int (*clocks)(void *device, uint32_t count, const struct gt_vulkan_info *domains,
		      uint64_t *ticks, uint64_t *deviation);
	void (*destroy)(void *device, uint64_t pool, const void *allocator);
};

static void gt_vulkan_write(void *user, void *native, uint32_t query)
{
	struct gt_vulkan *vk = (struct gt_vulkan *)user;

	vk->write(native, GT_VK_BOTTOM_OF_PIPE, vk->pool, query);
}

static int gt_vulkan_read(void *user, uint32_t query, uint64_t *ticks)
{
	struct gt_vulkan *vk = (struct gt_vulkan *)user;

	return !vk->results(vk->device, vk->pool, query, 1, 8, ticks, 8, GT_VK_RESULT_64_BIT);
}

static void gt_vulkan_reset(void *user, uint32_t query)
{
	struct gt_vulkan *vk = (struct gt_vulkan *)user;

	vk->reset(vk->device, vk->pool, query, 1);
}

static int gt_vulkan_now(void *user, uint64_t *ticks)
{
	const struct gt_vulkan_info domain = { GT_VK_CALIBRATED_INFO, NULL, 0, 0, 0, 0 };
	struct gt_vulkan *vk = (struct gt_vulkan *)user;
	uint64_t deviation;

	return vk->clocks && !vk->clocks(vk->device, 1, &domain, ticks, &deviation);
}

static void gt_vulkan_destroy(void *user)
{
	struct gt_vulkan *vk = (struct gt_vulkan *)user;

	vk->destroy(vk->device, vk->pool, NULL);
	free(vk);
}

struct gputrace_queue *gputrace_queue_vulkan_(const char *name, void *device,
					      gputrace_proc get_device_proc, double period,
					      uint32_t valid_bits)
{
	gputrace_proc (*get)(void *, const char *) =
		(gputrace_proc (*)(void *, const char *))get_device_proc;
	const struct gt_vulkan_info pool = { GT_VK_QUERY_POOL_INFO, NULL, 0, GT_VK_TIMESTAMP,
					     GPUTRACE_QUERIES,	    0 };
	struct gt_vulkan *vk = (struct gt_vulkan *)calloc(1, sizeof(*vk));
	struct gputrace_timer timer = { vk,
					gt_vulkan_write,
					gt_vulkan_read,
					gt_vulkan_reset,
					gt_vulkan_now,
					gt_vulkan_destroy,
					period,
					valid_bits };
	int (*create)(void *, const struct gt_vulkan_info *, const void *, uint64_t *);

	if (!vk || !GT_GET(create, get(device, "vkCreateQueryPool")) ||
	    !GT_GET(vk->destroy, get(device, "vkDestroyQueryPool")) ||
	    !GT_GET(vk->write, get(device, "vkCmdWriteTimestamp")) ||
	    !GT_GET(vk->results, get(device, "vkGetQueryPoolResults")) ||
	    !(GT_GET(vk->reset, get(device, "vkResetQueryPool")) ||
	      GT_GET(vk->reset, get(device, "vkResetQueryPoolEXT"))) ||
	    create(device, &pool, NULL, &vk->pool)) {
		free(vk);
		return NULL;
	}
	if (!GT_GET(vk->clocks, get(device, "vkGetCalibratedTimestampsEXT")))
		GT_GET(vk->clocks, get(device, "vkGetCalibratedTimestampsKHR"));
	vk->device = device;
	vk->reset(device, vk->pool, 0, GPUTRACE_QUERIES);
	return gputrace_queue_(name, &timer);
}

#endif /* GPUTRACE_IMPLEMENTATION */
