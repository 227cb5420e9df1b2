/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/*
 * vulkan-frames COUNT: submits a command buffer and waits for its fence, COUNT times, on the
 * first Vulkan device. Prints the device's name. Link with -lvulkan.
 */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <vulkan/vulkan.h>

#define CHECK(call)                                                                                \
	do {                                                                                       \
		VkResult result = call;                                                            \
		if (result < 0)                                                                    \
			errx(1, "%s: error %d", #call, result);                                    \
	} while (0)

static VkDevice create_device(void)
{
	VkInstanceCreateInfo instance_info = { .sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO };
	VkDeviceQueueCreateInfo queue_info = {
		.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
		.queueCount = 1,
		.pQueuePriorities = &(float){ 1 },
	};
	VkDeviceCreateInfo device_info = {
		.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
		.queueCreateInfoCount = 1,
		.pQueueCreateInfos = &queue_info,
	};
	VkPhysicalDeviceProperties properties;
	VkPhysicalDevice physical;
	VkInstance instance;
	VkDevice device;
	uint32_t count = 1;

	CHECK(vkCreateInstance(&instance_info, NULL, &instance));
	CHECK(vkEnumeratePhysicalDevices(instance, &count, &physical));
	if (!count)
		errx(1, "there is no Vulkan device");
	vkGetPhysicalDeviceProperties(physical, &properties);
	puts(properties.deviceName);
	CHECK(vkCreateDevice(physical, &device_info, NULL, &device));
	return device;
}

static VkCommandBuffer record_commands(VkDevice device)
{
	VkCommandPoolCreateInfo pool = { .sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO };
	VkCommandBufferAllocateInfo allocation = {
		.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
		.commandBufferCount = 1,
	};
	VkCommandBufferBeginInfo begin = { .sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO };
	VkCommandBuffer commands;

	CHECK(vkCreateCommandPool(device, &pool, NULL, &allocation.commandPool));
	CHECK(vkAllocateCommandBuffers(device, &allocation, &commands));
	CHECK(vkBeginCommandBuffer(commands, &begin));
	CHECK(vkEndCommandBuffer(commands));
	return commands;
}

/* Tests look for this name in stacks. */
__attribute__((noipa)) static void draw_frame(VkDevice device, VkCommandBuffer commands,
					      VkFence fence)
{
	VkSubmitInfo submission = {
		.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
		.commandBufferCount = 1,
		.pCommandBuffers = &commands,
	};
	VkQueue queue;

	vkGetDeviceQueue(device, 0, 0, &queue);
	CHECK(vkQueueSubmit(queue, 1, &submission, fence));
	CHECK(vkWaitForFences(device, 1, &fence, VK_TRUE, UINT64_MAX));
	CHECK(vkResetFences(device, 1, &fence));
}

int main(int argc, char **argv)
{
	VkFenceCreateInfo fence_info = { .sType = VK_STRUCTURE_TYPE_FENCE_CREATE_INFO };
	int frames = argc == 2 ? atoi(argv[1]) : 0;
	VkCommandBuffer commands;
	VkDevice device;
	VkFence fence;

	if (frames <= 0)
		errx(2, "usage: vulkan-frames COUNT");
	device = create_device();
	commands = record_commands(device);
	CHECK(vkCreateFence(device, &fence_info, NULL, &fence));
	while (frames--)
		draw_frame(device, commands, fence);
	return 0;
}
