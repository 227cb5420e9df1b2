/* Prints the kernel, the user and the number of CPUs that it runs with. */
#include <stdio.h>
#include <sys/utsname.h>
#include <unistd.h>

int main(void)
{
	struct utsname system;

	if (uname(&system) != 0)
		return 1;
	printf("%s uid=%u cpus=%ld\n", system.release, getuid(), sysconf(_SC_NPROCESSORS_ONLN));
	return 0;
}
