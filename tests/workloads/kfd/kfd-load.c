// Usage: kfd-load [COMMAND...]
// Does through /dev/kfd what a ROCm runtime does: takes memory, makes a queue, waits, has its queue
// evicted, and cleans up. It prints each step's name, start and end, and runs COMMAND meanwhile.
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <linux/kfd_ioctl.h>
#include <spawn.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define PAGE 4096UL
#define NODE "/sys/class/kfd/kfd/topology/nodes/1/"
// What the driver wants behind a queue's saved state: 32 bytes for each of the mock's 1440 waves.
#define DEBUGGER_BYTES 46080

static int kfd;
static uint32_t gpu;

static long now(void)
{
	struct timespec time;
	clock_gettime(CLOCK_BOOTTIME, &time);
	return time.tv_sec * 1000000000L + time.tv_nsec;
}

static void call(const char *name, unsigned long command, void *arguments)
{
	long start = now();
	if (ioctl(kfd, command, arguments))
		err(1, "%s", name);
	printf("%s %ld %ld\n", name, start, now());
}

// 0 if this kernel has no such property.
static unsigned long property(const char *wanted)
{
	FILE *file = fopen(NODE "properties", "r");
	if (!file)
		err(1, NODE);
	char name[64];
	unsigned long value, found = 0;
	while (fscanf(file, "%63s %lu", name, &value) == 2)
		if (!strcmp(name, wanted))
			found = value;
	fclose(file);
	return found;
}

__attribute__((noinline)) static struct kfd_ioctl_alloc_memory_of_gpu_args take(size_t size,
										uint32_t domain)
{
	size = (size + PAGE - 1) / PAGE * PAGE;
	// The mock's GPU has 64 GiB of addresses.
	static char *next = (char *)(1UL << 32);
	void *address = mmap(next, size, PROT_READ | PROT_WRITE,
			     MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
	next += size;
	struct kfd_ioctl_alloc_memory_of_gpu_args memory = {
		.va_addr = (uintptr_t)address,
		.mmap_offset = (uintptr_t)address,
		.size = size,
		.gpu_id = gpu,
		.flags = domain | (uint32_t)KFD_IOC_ALLOC_MEM_FLAGS_WRITABLE,
	};
	call("kfd_allocate", AMDKFD_IOC_ALLOC_MEMORY_OF_GPU, &memory);
	struct kfd_ioctl_map_memory_to_gpu_args map = {
		.handle = memory.handle,
		.device_ids_array_ptr = (uintptr_t)&gpu,
		.n_devices = 1,
	};
	call("map", AMDKFD_IOC_MAP_MEMORY_TO_GPU, &map);
	return memory;
}

static uint32_t make_queue(void)
{
	const uint32_t gtt = KFD_IOC_ALLOC_MEM_FLAGS_GTT;
	struct kfd_ioctl_create_queue_args queue = {
		.gpu_id = gpu,
		.queue_type = KFD_IOC_QUEUE_TYPE_COMPUTE,
		.queue_percentage = KFD_MAX_QUEUE_PERCENTAGE,
		.ring_size = PAGE,
		.ctl_stack_size = property("ctl_stack_size"),
		.ctx_save_restore_size = property("cwsr_size"),
	};
	queue.ring_base_address = take(PAGE, gtt).va_addr;
	queue.read_pointer_address = take(PAGE, gtt).va_addr;
	queue.write_pointer_address = take(PAGE, gtt).va_addr;
	queue.ctx_save_restore_address =
		take(queue.ctx_save_restore_size + DEBUGGER_BYTES, gtt).va_addr;
	call("kfd_create_queue", AMDKFD_IOC_CREATE_QUEUE, &queue);
	return queue.queue_id;
}

static void wait_in_vain(uint32_t milliseconds)
{
	struct kfd_ioctl_create_event_args event = { .event_type = KFD_IOC_EVENT_SYSTEM_EVENT };
	call("event", AMDKFD_IOC_CREATE_EVENT, &event);
	struct kfd_event_data entry = { .event_id = event.event_id };
	struct kfd_ioctl_wait_events_args wait = { .events_ptr = (uintptr_t)&entry,
						   .num_events = 1,
						   .timeout = milliseconds };
	call("wait", AMDKFD_IOC_WAIT_EVENTS, &wait);
}

int main(int argc, char **argv)
{
	FILE *id = fopen(NODE "gpu_id", "r");
	if (!id || fscanf(id, "%u", &gpu) != 1)
		err(1, NODE);
	fclose(id);
	kfd = open("/dev/kfd", O_RDWR | O_CLOEXEC);
	struct kfd_ioctl_acquire_vm_args space = {
		.drm_fd = open("/dev/dri/renderD128", O_RDWR | O_CLOEXEC), .gpu_id = gpu
	};
	call("acquire", AMDKFD_IOC_ACQUIRE_VM, &space);
	printf("pid %d 0\n", getpid());

	uint64_t vram = take(8 << 20, KFD_IOC_ALLOC_MEM_FLAGS_VRAM).handle;
	uint64_t shared = take(PAGE, KFD_IOC_ALLOC_MEM_FLAGS_USERPTR).va_addr;
	struct kfd_ioctl_destroy_queue_args queue = { .queue_id = make_queue() };

	// Taking a page from under the GPU stops the queues until the driver has mapped a new one.
	long start = now();
	madvise((void *)shared, PAGE, MADV_DONTNEED);
	printf("evict %ld %ld\n", start, now());
	wait_in_vain(200);

	pid_t child;
	int status = 0;
	if (argc > 1 && (posix_spawnp(&child, argv[1], NULL, NULL, argv + 1, environ) ||
			 waitpid(child, &status, 0) < 0 || status))
		errx(1, "%s failed", argv[1]);

	call("kfd_destroy_queue", AMDKFD_IOC_DESTROY_QUEUE, &queue);
	struct kfd_ioctl_unmap_memory_from_gpu_args unmap = {
		.handle = vram, .device_ids_array_ptr = (uintptr_t)&gpu, .n_devices = 1
	};
	call("unmap", AMDKFD_IOC_UNMAP_MEMORY_FROM_GPU, &unmap);
	call("kfd_free", AMDKFD_IOC_FREE_MEMORY_OF_GPU, &vram);
	return 0;
}
