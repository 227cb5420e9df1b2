/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/*
 * vulkan [uncalibrated]: GPU scopes in 20 command buffers, each recorded on another thread.
 * cc -O2 -pthread vulkan.c -o vulkan -lvulkan
 */
#define GPUTRACE_IMPLEMENTATION
#include "../gputrace.h"

#include <err.h>
#include <pthread.h>
#include <vulkan/vulkan.h>

#define BYTES (16 << 20)
#define CHECK(call)                                                                                \
	do {                                                                                       \
		if ((call) < 0)                                                                    \
			errx(1, "%s failed", #call);                                               \
	} while (0)

static VkDevice device;
static VkBuffer buffer;
static VkCommandBuffer native;
static struct gputrace_queue *timed_queue;
static struct gputrace_commands commands;

static void create_device(int calibrated)
{
	const char *extension = VK_EXT_CALIBRATED_TIMESTAMPS_EXTENSION_NAME;
	VkInstanceCreateInfo instance_info = {
		.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
		.pApplicationInfo = &(VkApplicationInfo){ .apiVersion = VK_API_VERSION_1_2 },
	};
	VkPhysicalDeviceHostQueryResetFeatures reset = {
		.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_HOST_QUERY_RESET_FEATURES,
		.hostQueryReset = VK_TRUE,
	};
	VkDeviceQueueCreateInfo queue_info = {
		.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
		.queueCount = 1,
		.pQueuePriorities = &(float){ 1 },
	};
	VkDeviceCreateInfo device_info = {
		.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
		.pNext = &reset,
		.queueCreateInfoCount = 1,
		.pQueueCreateInfos = &queue_info,
		.enabledExtensionCount = calibrated,
		.ppEnabledExtensionNames = &extension,
	};
	VkPhysicalDeviceProperties properties;
	VkQueueFamilyProperties family;
	VkPhysicalDevice physical;
	VkInstance instance;
	uint32_t count = 1;

	CHECK(vkCreateInstance(&instance_info, NULL, &instance));
	CHECK(vkEnumeratePhysicalDevices(instance, &count, &physical));
	CHECK(vkCreateDevice(physical, &device_info, NULL, &device));
	vkGetPhysicalDeviceProperties(physical, &properties);
	vkGetPhysicalDeviceQueueFamilyProperties(physical, &count, &family);
	timed_queue =
		GPUTRACE_QUEUE_VULKAN("main", device, vkGetDeviceProcAddr,
				      properties.limits.timestampPeriod, family.timestampValidBits);
}

static void create_buffers(void)
{
	VkBufferCreateInfo buffer_info = {
		.sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
		.size = BYTES,
		.usage = VK_BUFFER_USAGE_TRANSFER_DST_BIT,
	};
	VkCommandPoolCreateInfo pool = {
		.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO,
		.flags = VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
	};
	VkCommandBufferAllocateInfo allocation = {
		.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
		.commandBufferCount = 1,
	};
	VkMemoryAllocateInfo memory_info = { .sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO };
	VkMemoryRequirements needs;
	VkDeviceMemory memory;

	CHECK(vkCreateBuffer(device, &buffer_info, NULL, &buffer));
	vkGetBufferMemoryRequirements(device, buffer, &needs);
	memory_info.allocationSize = needs.size;
	memory_info.memoryTypeIndex = __builtin_ctz(needs.memoryTypeBits);
	CHECK(vkAllocateMemory(device, &memory_info, NULL, &memory));
	CHECK(vkBindBufferMemory(device, buffer, memory, 0));
	CHECK(vkCreateCommandPool(device, &pool, NULL, &allocation.commandPool));
	CHECK(vkAllocateCommandBuffers(device, &allocation, &native));
}

static void draw(void)
{
	GPUTRACE_GPU_SCOPE(&commands, "render", "scene");
	{
		GPUTRACE_GPU_SCOPE(&commands, "render", "light");
		vkCmdFillBuffer(native, buffer, 0, BYTES / 16, 1);
	}
	GPUTRACE_GPU_SCOPE(&commands, "render", "heavy");
	vkCmdFillBuffer(native, buffer, 0, BYTES, 2);
}

static void *record(void *unused)
{
	VkCommandBufferBeginInfo begin = { .sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO };

	CHECK(vkBeginCommandBuffer(native, &begin));
	GPUTRACE_GPU_BEGIN(&commands, timed_queue, native);
	draw();
	CHECK(vkEndCommandBuffer(native));
	return unused;
}

int main(int argc, char **argv)
{
	VkSubmitInfo submission = {
		.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
		.commandBufferCount = 1,
		.pCommandBuffers = &native,
	};
	pthread_t recorder;
	VkQueue queue;

	create_device(argc < 2 || argv[1][0] != 'u');
	create_buffers();
	vkGetDeviceQueue(device, 0, 0, &queue);
	GPUTRACE_FRAME();
	for (int frame = 0; frame < 20; frame++) {
		pthread_create(&recorder, NULL, record, NULL);
		pthread_join(recorder, NULL);
		GPUTRACE_ENTER("render", "draw and wait");
		GPUTRACE_GPU_SUBMIT(&commands);
		CHECK(vkQueueSubmit(queue, 1, &submission, VK_NULL_HANDLE));
		GPUTRACE_QUEUE_COLLECT(timed_queue);
		CHECK(vkQueueWaitIdle(queue));
		GPUTRACE_LEAVE();
		GPUTRACE_FRAME();
	}
	GPUTRACE_QUEUE_DESTROY(timed_queue);
	return 0;
}
