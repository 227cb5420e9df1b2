// Calls functions that end in every awkward way, and prints for each call the times that its slice
// must lie between: "name before inside after".
#include <dlfcn.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csetjmp>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <thread>

#define KEPT __attribute__((noipa))
#define TIMED(name, call)                                                                          \
	do {                                                                                       \
		long before = now();                                                               \
		call;                                                                              \
		printf("%s %ld %ld %ld\n", name, before, inside, now());                           \
	} while (0)

// When the innermost function last worked.
static long inside;
static jmp_buf landing;

static long now()
{
	timespec time;
	clock_gettime(CLOCK_BOOTTIME, &time);
	return time.tv_sec * 1000000000L + time.tv_nsec;
}

KEPT static int work()
{
	inside = now();
	return 1;
}

// Its data holds return opcodes, which it sums. A probe on one would change the sum.
extern "C" int shape_with_data();
asm(R"(.text; .globl shape_with_data; .type shape_with_data, @function
shape_with_data: .cfi_startproc
    jmp 2f
1:  .byte 0xc3, 0xc3, 0xc3, 0xc3
2:  mov 1b(%rip), %eax
    ret
    .cfi_endproc; .size shape_with_data, . - shape_with_data)");

namespace shape
{
KEPT int leaf()
{
	return work() + 1;
}

KEPT int recursive(int depth)
{
	volatile int result = depth ? recursive(depth - 1) : leaf();
	return result;
}

KEPT int tail()
{
	return leaf();
}

KEPT int through_pointer(int (*function)())
{
	return function();
}

KEPT int cases(int which)
{
	switch (which) {
	case 0:
		return work() + 3;
	case 1:
		return work() * 5;
	case 2:
		return work() ^ which;
	case 3:
		return work() + work();
	case 4:
		return work() - 7;
	case 5:
		return work() << 4;
	default:
		abort();
	}
}

KEPT int thrower()
{
	throw work();
}

KEPT int unwound()
{
	return thrower() + 1;
}

KEPT int catcher()
{
	try {
		return unwound();
	} catch (int) {
		return leaf() + 1;
	}
}

KEPT void jumper()
{
	longjmp(landing, work());
}

KEPT void never_returns()
{
	fflush(stdout);
	syscall(SYS_exit_group, 0);
	abort();
}
} // namespace shape

// Its frame is deeper than those that the jump has left.
KEPT static int deeper()
{
	volatile char room[4096] = {};
	return shape::leaf() + room[0];
}

// The kernel's return probes make a system call of their own, which this would punish.
static void confine()
{
	sock_filter rules[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_write, 3, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_clock_gettime, 2, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit_group, 1, 0),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	sock_fprog filter = { sizeof rules / sizeof *rules, rules };
	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
	    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter))
		abort();
}

// Mapping code stops the program until the tracer has met its earlier requests, among them the one
// for a probe on this call's return address.
KEPT static int await_probe()
{
	mmap(nullptr, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, open("/proc/self/exe", O_RDONLY),
	     0);
	return work();
}

int main(int, char **arguments)
{
	TIMED("shape::recursive(int)", shape::recursive(3));
	TIMED("shape::tail()", shape::tail());
	TIMED("shape::through_pointer(int (*)())", shape::through_pointer(await_probe));
	for (int which = 0; which < 6; which++)
		TIMED("shape::cases(int)", shape::cases(which));
	TIMED("shape::catcher()", shape::catcher());
	TIMED("shape::jumper()", if (!setjmp(landing)) shape::jumper());
	deeper();
	if (shape_with_data() != static_cast<int>(0xc3c3c3c3))
		abort();
	std::thread([] { shape::leaf(); }).join();

	auto plugin =
		reinterpret_cast<void (*)()>(dlsym(dlopen(arguments[1], RTLD_NOW), "shape_late"));
	plugin();
	fflush(stdout);
	if (!fork()) {
		plugin();
		_exit(0);
	}
	wait(nullptr);

	confine();
	TIMED("shape::leaf()", shape::leaf());
	shape::never_returns();
}
