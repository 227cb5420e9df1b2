// Two threads that take different numbers of page faults and context switches. It prints a line
// when they exist, starts them on a line of input, prints another when they are done, and ends on
// a second line of input, so that a counter can attach and detach in between.
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

enum { PAGE = 4096, PAGES = 16, ROUNDS = 1000 };

static pthread_barrier_t barrier;

static void *work(void *weight)
{
	volatile char *pages = mmap(NULL, PAGES * PAGE, PROT_READ | PROT_WRITE,
				    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	pthread_barrier_wait(&barrier);
	for (intptr_t round = 0; round < (intptr_t)weight * ROUNDS; round++) {
		for (int page = 0; page < PAGES; page++)
			pages[page * PAGE] = 1;
		// Far more work than the switches around it, where two tools draw the line
		// differently.
		for (int turn = 0; turn < 200000; turn++)
			pages[0]++;
		madvise((void *)pages, PAGES * PAGE, MADV_DONTNEED);
		usleep(100);
	}
	pthread_barrier_wait(&barrier);
	pthread_barrier_wait(&barrier);
	return NULL;
}

static void report_and_wait(void)
{
	puts("");
	fflush(stdout);
	getchar();
}

int main(void)
{
	pthread_t threads[2];
	pthread_barrier_init(&barrier, NULL, 3);
	pthread_create(&threads[0], NULL, work, (void *)1);
	pthread_create(&threads[1], NULL, work, (void *)3);
	report_and_wait();
	pthread_barrier_wait(&barrier);
	pthread_barrier_wait(&barrier);
	report_and_wait();
	pthread_barrier_wait(&barrier);
	pthread_join(threads[0], NULL);
	pthread_join(threads[1], NULL);
}
