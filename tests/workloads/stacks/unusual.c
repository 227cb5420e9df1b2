/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/*
 * Spins in leaf, reached in the way that the first argument names. It builds for 32 and 64 bits.
 *
 * usage: unusual thread|calls|signal|fiber|untabled|moved MILLISECONDS
 */
#define _GNU_SOURCE
#include <err.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include "spin.h"

#define PAGE 4096ul

static long milliseconds;

static KEPT void leaf(void)
{
	spin(milliseconds);
}

static KEPT void *in_thread(void *unused)
{
	leaf();
	return unused;
}

static KEPT void in_calls(void)
{
	while (clock() < milliseconds * (CLOCKS_PER_SEC / 1000))
		sched_yield();
}

static KEPT void handler(int number)
{
	(void)number;
	leaf();
}

static KEPT void informed_handler(int number, siginfo_t *info, void *context)
{
	(void)number, (void)info, (void)context;
	leaf();
}

static KEPT void in_fiber(void)
{
	leaf();
}

static KEPT void start_fiber(void)
{
	static ucontext_t fiber, caller;
	static char stack[64 << 10];

	getcontext(&fiber);
	fiber.uc_stack = (stack_t){ .ss_sp = stack, .ss_size = sizeof(stack) };
	fiber.uc_link = &caller;
	makecontext(&fiber, in_fiber, 0);
	swapcontext(&caller, &fiber);
}

/* As a BLAS kernel does, it has a table that tells nothing of its frame, and no frame pointer. */
void kernel(void);
#ifdef __x86_64__
__asm__(".text\n.type kernel, @function\nkernel: .cfi_startproc\n"
	"push %rbp; push %rbx; mov %rsp, %rbx; sub $256, %rsp; and $-64, %rsp; movq $0, (%rsp)\n"
	"mov $1000000, %ebp; 1: dec %ebp; jnz 1b\n"
	"mov %rbx, %rsp; pop %rbx; pop %rbp; ret\n"
	".cfi_endproc\n.size kernel, . - kernel");
#else
void kernel(void)
{
}
#endif

static KEPT void in_untabled(void)
{
	/* An array of no fixed size makes this function depend on its frame pointer. */
	volatile char scratch[milliseconds];

	scratch[0] = 0;
	while (clock() < milliseconds * (CLOCKS_PER_SEC / 1000) + scratch[0])
		kernel();
}

/* Replaces the program's code with an anonymous copy, as is done to get huge pages. */
static KEPT void move_code(void)
{
	extern char _init[], etext[];
	uintptr_t start = (uintptr_t)_init / PAGE * PAGE;
	size_t size = ((uintptr_t)etext - start + PAGE - 1) / PAGE * PAGE;
	int all = PROT_READ | PROT_WRITE | PROT_EXEC;
	void *copy = mmap(NULL, size, all, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (copy == MAP_FAILED)
		err(1, "mmap");
	memcpy(copy, (void *)start, size);
	if (mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, start) == MAP_FAILED ||
	    mprotect((void *)start, size, PROT_READ | PROT_EXEC))
		err(1, "cannot move the code");
}

int main(int argc, char **argv)
{
	struct sigaction informed = { .sa_sigaction = informed_handler, .sa_flags = SA_SIGINFO };
	pthread_t thread;

	if (argc != 3)
		return 2;
	milliseconds = atol(argv[2]);
	if (strcmp(argv[1], "thread") == 0) {
		pthread_create(&thread, NULL, in_thread, NULL);
		pthread_join(thread, NULL);
	} else if (strcmp(argv[1], "calls") == 0) {
		in_calls();
	} else if (strcmp(argv[1], "signal") == 0) {
		signal(SIGUSR1, handler);
		raise(SIGUSR1);
		sigaction(SIGUSR2, &informed, NULL);
		raise(SIGUSR2);
	} else if (strcmp(argv[1], "fiber") == 0) {
		start_fiber();
	} else if (strcmp(argv[1], "untabled") == 0) {
		in_untabled();
	} else {
		move_code();
		leaf();
	}
	return 0;
}
