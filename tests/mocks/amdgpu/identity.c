// SPDX-License-Identifier: MIT OR GPL-2.0
/* What the chip tells user space about itself: enough for Mesa to accept it as a Polaris 10. */
#include "mock.h"

#include "gca/gfx_8_0_enum.h"
#include "gca/gfx_8_0_sh_mask.h"

#define POLARIS10_REVISION  0x50
#define ADDRESS_CONFIG	    0x22011003 /* eight pipes, four shader engines */
#define SHADER_ENGINES	    4
#define UNITS_PER_ENGINE    9
#define BACKENDS_PER_ENGINE 2

#define TILING(array, micro, split)                                                                \
	(ARRAY_##array << GB_TILE_MODE0__ARRAY_MODE__SHIFT |                                       \
	 ADDR_SURF_P8_32x32_16x16 << GB_TILE_MODE0__PIPE_CONFIG__SHIFT |                           \
	 ADDR_SURF_##micro##_MICRO_TILING << GB_TILE_MODE0__MICRO_TILE_MODE_NEW__SHIFT |           \
	 (split) << GB_TILE_MODE0__TILE_SPLIT__SHIFT)

/* Mesa expects each kind of surface at a fixed index. Sparse and volume tilings are left out. */
static const u32 tile_modes[] = {
	[0] = TILING(2D_TILED_THIN1, DEPTH, ADDR_SURF_TILE_SPLIT_64B),
	[1] = TILING(2D_TILED_THIN1, DEPTH, ADDR_SURF_TILE_SPLIT_128B),
	[2] = TILING(2D_TILED_THIN1, DEPTH, ADDR_SURF_TILE_SPLIT_256B),
	[3] = TILING(2D_TILED_THIN1, DEPTH, ADDR_SURF_TILE_SPLIT_512B),
	[4] = TILING(2D_TILED_THIN1, DEPTH, ADDR_SURF_TILE_SPLIT_2KB),
	[5] = TILING(1D_TILED_THIN1, DEPTH, 0),
	[8] = TILING(LINEAR_ALIGNED, DISPLAY, 0),
	[9] = TILING(1D_TILED_THIN1, DISPLAY, 0),
	[10] = TILING(2D_TILED_THIN1, DISPLAY, 0),
	[13] = TILING(1D_TILED_THIN1, THIN, 0),
	[14] = TILING(2D_TILED_THIN1, THIN, 0),
};

static void describe_surfaces(struct amdgpu_gfx_config *config)
{
	config->gb_addr_config = ADDRESS_CONFIG;
	memcpy(config->tile_mode_array, tile_modes, sizeof(tile_modes));
	memset32(config->macrotile_mode_array,
		 ADDR_SURF_BANK_HEIGHT_4 << GB_MACROTILE_MODE0__BANK_HEIGHT__SHIFT |
			 ADDR_SURF_16_BANK << GB_MACROTILE_MODE0__NUM_BANKS__SHIFT,
		 ARRAY_SIZE(config->macrotile_mode_array));
}

static void describe_shaders(struct amdgpu_gfx_config *config, struct amdgpu_cu_info *units)
{
	u32(*bitmap)[4] = (void *)units->bitmap; /* gained an outer dimension after 6.1 */
	int engine;

	config->max_shader_engines = SHADER_ENGINES;
	config->max_sh_per_se = 1;
	config->max_cu_per_sh = UNITS_PER_ENGINE;
	config->max_backends_per_se = BACKENDS_PER_ENGINE;
	config->backend_enable_mask = BIT(SHADER_ENGINES * BACKENDS_PER_ENGINE) - 1;
	config->max_texture_channel_caches = 8;
	config->max_hw_contexts = 8;
	config->max_gprs = 256;
	config->max_gs_threads = 32;

	units->number = SHADER_ENGINES * UNITS_PER_ENGINE;
	units->wave_front_size = 64;
	for (engine = 0; engine < SHADER_ENGINES; engine++)
		bitmap[engine][0] = BIT(UNITS_PER_ENGINE) - 1;
}

void mock_describe_chip(struct amdgpu_device *adev)
{
	adev->external_rev_id = POLARIS10_REVISION;
	adev->gfx.mec_fw_version = 730;	   /* the driver works around older ones */
	adev->clock.default_sclk = 134000; /* in 10 kHz */
	adev->clock.default_mclk = 200000;
	describe_surfaces(&adev->gfx.config);
	describe_shaders(&adev->gfx.config, &adev->gfx.cu_info);
}
