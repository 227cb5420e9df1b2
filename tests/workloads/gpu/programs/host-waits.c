/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/*
 * host-waits NODE timeline: waits for points that another thread signals, as for a host semaphore,
 * then for points to be submitted, as for a compositor's release, and once in vain.
 * host-waits NODE user-fence: calls xe's user-fence wait, which the test driver also answers.
 * Neither submits a job. Prints its pid, the other thread's id and how many times it waited.
 */
#define _GNU_SOURCE
#include <drm.h>
#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "../../../mocks/scheduler/uapi.h"
#include "../backend.h"

#define POINTS	  8
#define PERIOD_US 60000

static int fd;
static uint32_t timeline;
static pid_t signaller;

static void *signal_points(void *unused)
{
	signaller = gettid();
	for (uint64_t point = 1; point <= POINTS; point++) {
		struct drm_syncobj_timeline_array request = {
			.handles = (uintptr_t)&timeline,
			.points = (uintptr_t)&point,
			.count_handles = 1,
		};

		usleep(PERIOD_US);
		gpu_ioctl(fd, DRM_IOCTL_SYNCOBJ_TIMELINE_SIGNAL, &request);
	}
	return unused;
}

static void wait_for_points(void)
{
	struct drm_syncobj_create create = { 0 };
	pthread_t thread;

	gpu_ioctl(fd, DRM_IOCTL_SYNCOBJ_CREATE, &create);
	timeline = create.handle;
	if (pthread_create(&thread, NULL, signal_points, NULL))
		errx(1, "cannot start a thread");
	for (uint64_t point = 1; point <= POINTS + 1; point++) {
		struct drm_syncobj_timeline_wait request = {
			.handles = (uintptr_t)&timeline,
			.points = (uintptr_t)&point,
			.count_handles = 1,
			.timeout_nsec = gpu_now_ns() + 4000ULL * PERIOD_US,
			.flags = point % 2 ? DRM_SYNCOBJ_WAIT_FLAGS_WAIT_FOR_SUBMIT
					   : DRM_SYNCOBJ_WAIT_FLAGS_WAIT_AVAILABLE,
		};

		ioctl(fd, DRM_IOCTL_SYNCOBJ_TIMELINE_WAIT, &request);
	}
	pthread_join(thread, NULL);
}

int main(int argc, char **argv)
{
	if (argc != 3)
		errx(2, "usage: host-waits NODE timeline|user-fence");
	fd = open(argv[1], O_RDWR);
	if (fd < 0)
		err(1, "%s", argv[1]);
	if (!strcmp(argv[2], "timeline")) {
		wait_for_points();
	} else {
		struct drm_mock_user_fence request = { 0 };

		for (int i = 0; i < POINTS; i++)
			gpu_ioctl(fd, DRM_IOCTL_MOCK_USER_FENCE, &request);
	}
	printf("pid\tsignaller\twaits\n%d\t%d\t%d\n", getpid(), signaller, POINTS);
	return 0;
}
