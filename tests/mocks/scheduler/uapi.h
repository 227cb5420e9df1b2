/* SPDX-License-Identifier: MIT OR GPL-2.0 */
/* The test driver's ioctls. Include drm.h first. */
#ifndef MOCK_SCHEDULER_UAPI_H
#define MOCK_SCHEDULER_UAPI_H

#include "common/script.h"

#define MOCK_SCHEDULER_NAME	  "mock_scheduler"
#define MOCK_SCHEDULER_RINGS	  { "ring0", "ring1" }
#define MOCK_SCHEDULER_RING_COUNT 2

struct drm_mock_submit {
	__u64 script; /* the address of a struct mock_script, pinned until the job is freed */
	__u32 ring;
	__s32 after;	/* a sync file, or -1 */
	__s32 finished; /* out: a sync file */
	__u32 padding;
};

struct drm_mock_wait {
	__s32 sync_file;
};

/* With the number and the size of xe's user-fence wait. It sleeps for a moment. */
struct drm_mock_user_fence {
	__u64 unused[9];
};

#define DRM_IOCTL_MOCK_USER_FENCE DRM_IOWR(DRM_COMMAND_BASE + 0x0a, struct drm_mock_user_fence)
#define DRM_IOCTL_MOCK_SUBMIT	  DRM_IOWR(DRM_COMMAND_BASE + 0, struct drm_mock_submit)
#define DRM_IOCTL_MOCK_WAIT	  DRM_IOW(DRM_COMMAND_BASE + 1, struct drm_mock_wait)

#endif
