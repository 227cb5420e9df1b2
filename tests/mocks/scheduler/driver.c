// SPDX-License-Identifier: MIT OR GPL-2.0
/* A DRM driver that the tracer has never heard of, on the kernel's real GPU scheduler. */
#include <linux/delay.h>
#include <linux/module.h>
#include <linux/platform_device.h>
#include <linux/slab.h>
#include <linux/version.h>

#include <drm/drm_drv.h>
#include <drm/drm_gem.h>
#include <drm/drm_ioctl.h>

#include "driver.h"

static struct mock_ring rings[MOCK_SCHEDULER_RING_COUNT];

static void free_client(struct mock_client *client, int entities)
{
	while (entities--)
		drm_sched_entity_destroy(&client->entities[entities]);
	kfree(client);
}

static int open_client(struct drm_device *device, struct drm_file *file)
{
	struct mock_client *client = kzalloc(sizeof(*client), GFP_KERNEL);
	int i;

	if (!client)
		return -ENOMEM;
	mutex_init(&client->submit_lock);
	for (i = 0; i < ARRAY_SIZE(rings); i++) {
		struct drm_gpu_scheduler *scheduler = &rings[i].scheduler;
		int error = drm_sched_entity_init(&client->entities[i], DRM_SCHED_PRIORITY_NORMAL,
						  &scheduler, 1, NULL);

		if (error) {
			free_client(client, i);
			return error;
		}
	}
	file->driver_priv = client;
	return 0;
}

static void close_client(struct drm_device *device, struct drm_file *file)
{
	free_client(file->driver_priv, ARRAY_SIZE(rings));
}

static int user_fence_ioctl(struct drm_device *device, void *data, struct drm_file *file)
{
	msleep(20);
	return 0;
}

static const struct drm_ioctl_desc ioctls[] = {
	DRM_IOCTL_DEF_DRV(MOCK_USER_FENCE, user_fence_ioctl, DRM_RENDER_ALLOW),
	DRM_IOCTL_DEF_DRV(MOCK_SUBMIT, mock_submit_ioctl, DRM_RENDER_ALLOW),
	DRM_IOCTL_DEF_DRV(MOCK_WAIT, mock_wait_ioctl, DRM_RENDER_ALLOW),
};

DEFINE_DRM_GEM_FOPS(file_operations);

static const struct drm_driver driver = {
	.driver_features = DRIVER_RENDER | DRIVER_GEM | DRIVER_SYNCOBJ | DRIVER_SYNCOBJ_TIMELINE,
	.open = open_client,
	.postclose = close_client,
	.ioctls = ioctls,
	.num_ioctls = ARRAY_SIZE(ioctls),
	.fops = &file_operations,
	.name = MOCK_SCHEDULER_NAME,
	.desc = "Test driver on the GPU scheduler",
#if LINUX_VERSION_CODE < KERNEL_VERSION(6, 12, 0)
	.date = "0",
#endif
	.major = 1,
};

static int probe(struct platform_device *platform)
{
	static const char *const names[] = MOCK_SCHEDULER_RINGS;
	struct drm_device *device;
	int i;

	for (i = 0; i < ARRAY_SIZE(rings); i++) {
		int error = mock_ring_init(&rings[i], &platform->dev, names[i]);

		if (error)
			return error;
	}
	device = drm_dev_alloc(&driver, &platform->dev);
	return PTR_ERR_OR_ZERO(device) ?: drm_dev_register(device, 0);
}

static struct platform_driver platform_driver = { .driver.name = MOCK_SCHEDULER_NAME };

/* There is no way back: the module stays until the guest ends. */
static int __init mock_init(void)
{
	int error = mock_record_init(KBUILD_MODNAME);

	if (error)
		return error;
	error = PTR_ERR_OR_ZERO(platform_create_bundle(&platform_driver, probe, NULL, 0, NULL, 0));
	if (error)
		mock_record_exit();
	return error;
}
module_init(mock_init);

MODULE_DESCRIPTION("Test driver on the GPU scheduler");
MODULE_LICENSE("Dual MIT/GPL");
