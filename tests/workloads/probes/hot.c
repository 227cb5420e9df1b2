// Calls one function until its probe has been taken out, and another three times.
#include <stdint.h>

static volatile int calls;

__attribute__((noipa)) void often(void)
{
	calls++;
}

__attribute__((noipa)) void seldom(void)
{
	calls--;
}

int main(void)
{
	const volatile unsigned char *code = (const unsigned char *)(uintptr_t)often;
	seldom();
	for (int round = 0; round < 5000000 && *code == 0xcc; round++)
		often();
	seldom();
	seldom();
	return *code == 0xcc;
}
