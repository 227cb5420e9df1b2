/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/* family SCENARIO: parents that would notice if probes disturbed their children. */
#include <err.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

static volatile int calls;

__attribute__((noipa)) void first_call(void)
{
	calls++;
}

static void on_child(int number, siginfo_t *info, void *context)
{
	(void)number, (void)context;
	if (info->si_code != CLD_EXITED)
		_exit(3);
}

/* As a shell with job control would. The child calls `first_call` before and after its exec. */
static void run_child(void)
{
	int status;
	pid_t child = fork();

	if (!child) {
		first_call();
		setpgid(0, 0);
		execl("/proc/self/exe", "family", "child", NULL);
		_exit(1);
	}
	if (waitpid(child, &status, WUNTRACED | WCONTINUED) != child || status)
		errx(1, "a child's status was %#x", status);
}

/* Sets a breakpoint in a child and prints the child's id. It must fire once the input has ended. */
static int debug(void)
{
	int status;
	pid_t child = fork();
	long word;

	if (!child) {
		ptrace(PTRACE_TRACEME, 0, NULL, NULL);
		raise(SIGSTOP);
		first_call();
		_exit(0);
	}
	waitpid(child, &status, 0);
	word = ptrace(PTRACE_PEEKTEXT, child, first_call, NULL);
	ptrace(PTRACE_POKETEXT, child, first_call, (word & ~0xffL) | 0xcc);
	printf("%d\n", child);
	getchar();
	ptrace(PTRACE_CONT, child, NULL, NULL);
	waitpid(child, &status, 0);
	if (!WIFSTOPPED(status))
		return 1;
	kill(child, SIGKILL);
	return WSTOPSIG(status) != SIGTRAP;
}

int main(int argc, char **argv)
{
	struct sigaction action = { .sa_sigaction = on_child, .sa_flags = SA_SIGINFO | SA_RESTART };
	const char *scenario = argc == 2 ? argv[1] : "";

	setlinebuf(stdout);
	if (!strcmp(scenario, "debugger"))
		return debug();
	sigaction(SIGCHLD, &action, NULL);
	if (!strcmp(scenario, "child"))
		first_call();
	for (int i = 0; i < 20 && !strcmp(scenario, "twenty"); i++)
		run_child();
	/* Prints the number of children so far. */
	for (int i = 1; !strcmp(scenario, "forever"); i++) {
		run_child();
		printf("%d\n", i);
	}
	return 0;
}
