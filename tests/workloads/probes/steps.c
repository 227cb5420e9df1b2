// Waits for a line, then takes 40 steps of two 5 ms naps each, and calls `often` without end.
#include <stdio.h>
#include <unistd.h>

static volatile int calls;

__attribute__((noipa)) void step_nap(void)
{
	usleep(5000);
	calls++;
}

__attribute__((noipa)) void step(void)
{
	step_nap();
	step_nap();
	calls++;
}

__attribute__((noipa)) void often(void)
{
	calls++;
}

int main(void)
{
	getchar();
	for (int round = 0; round < 40; round++)
		step();
	for (;; usleep(100))
		often();
}
