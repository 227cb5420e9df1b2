// SPDX-License-Identifier: MIT OR GPL-2.0
/* The chip's IP blocks, in place of those that would program real registers. */
#include "mock.h"

#define CLOCK_10KHZ 2500

/* Devices are probed one by one, and the argument of a block's callbacks varies by kernel. */
static struct amdgpu_device *probing;

long mock_return_zero(void)
{
	return 0;
}

static u32 get_xclk(struct amdgpu_device *adev)
{
	return CLOCK_10KHZ;
}

static u64 get_gpu_clock_counter(struct amdgpu_device *adev)
{
	return ktime_get_boottime_ns() / (100000 / CLOCK_10KHZ);
}

static int query_video_codecs(struct amdgpu_device *adev, bool encode,
			      const struct amdgpu_video_codecs **codecs)
{
	return -EINVAL;
}

static int reset(struct amdgpu_device *adev)
{
	mock_rings_reset(adev);
	return 0;
}

/* This method keeps the contents of VRAM. */
static enum amd_reset_method reset_method(struct amdgpu_device *adev)
{
	return AMD_RESET_METHOD_MODE2;
}

#if !SINCE_7
static bool need_full_reset(struct amdgpu_device *adev)
{
	return true;
}
#endif

static struct amdgpu_asic_funcs asic_funcs = {
	.get_xclk = get_xclk,
	.query_video_codecs = query_video_codecs,
	.reset = reset,
	.reset_method = reset_method,
	.get_config_memsize = NOTHING,
	.flush_hdp = NOTHING,
	.invalidate_hdp = NOTHING,
	.init_doorbell_index = NOTHING,
	.need_reset_on_init = NOTHING,
	.get_pcie_replay_count = NOTHING,
	.supports_baco = NOTHING,
	.pre_asic_init = NOTHING,
#if !SINCE_7
	.need_full_reset = need_full_reset,
#endif
};

static const struct amdgpu_gfx_funcs gfx_funcs = {
	.get_gpu_clock_counter = get_gpu_clock_counter,
	.select_se_sh = NOTHING,
};

static const struct amdgpu_rlc_funcs rlc_funcs;

static int memory_block_init(void)
{
	return mock_memory_init(probing);
}

static int engines_block_init(void)
{
	mock_kfd_init(probing);
	return mock_interrupts_init(probing) ?: mock_rings_init(probing);
}

static int dma_block_init(void)
{
	mock_dma_init(probing);
	return 0;
}

#define IP_BLOCK(block, major_version, init)                                                       \
	{                                                                                          \
		.type = AMD_IP_BLOCK_TYPE_##block,                                                 \
		.major = major_version,                                                            \
		.funcs =                                                                           \
			&(const struct amd_ip_funcs){                                              \
				.name = "mock_" #block,                                            \
				.sw_init = (void *)init,                                           \
				.sw_fini = NOTHING,                                                \
				.hw_init = NOTHING,                                                \
				.hw_fini = NOTHING,                                                \
				.suspend = NOTHING,                                                \
				.resume = NOTHING,                                                 \
				.set_clockgating_state = NOTHING,                                  \
				.set_powergating_state = NOTHING,                                  \
			},                                                                         \
	}

/* No COMMON block: the driver would read the video BIOS after it. */
static const struct amdgpu_ip_block_version blocks[] = {
	IP_BLOCK(GMC, 8, memory_block_init),
	IP_BLOCK(GFX, 8, engines_block_init),
	IP_BLOCK(SDMA, 3, dma_block_init),
};

int mock_set_ip_blocks(struct amdgpu_device *adev)
{
	int i, error = 0;

	probing = adev;
	asic_funcs.read_register = driver.vi_read_register;
	adev->asic_funcs = &asic_funcs;
	adev->gfx.funcs = &gfx_funcs;
	adev->gfx.rlc.funcs = &rlc_funcs;
	adev->firmware.load_type = AMDGPU_FW_LOAD_DIRECT;
	mock_describe_chip(adev);

	for (i = 0; i < ARRAY_SIZE(blocks) && !error; i++)
		error = driver.amdgpu_device_ip_block_add(adev, &blocks[i]);
	return error;
}
