// Spins in two functions, each of which tells the mock IBS (tests/mocks/ibs) what it stands for.
#include <time.h>

#define SPIN_AS(kind)                                                                              \
	for (clock_t end = clock() + CLOCKS_PER_SEC / 2; clock() < end;)                           \
	__asm__ volatile("mov %0, %%r12; mov $1000000, %%ecx; 1: loop 1b; xor %%r12, %%r12"        \
			 :                                                                         \
			 : "i"(kind)                                                               \
			 : "r12", "rcx", "cc")

__attribute__((noinline)) static void chase_pointers(void)
{
	SPIN_AS(0x1b50001);
}

__attribute__((noinline)) static void guess_wrong(void)
{
	SPIN_AS(0x1b50002);
}

int main(void)
{
	chase_pointers();
	guess_wrong();
}
