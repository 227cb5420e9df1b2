// SPDX-License-Identifier: MIT OR GPL-2.0
/* Interrupts go through the driver's own dispatch, and faults to its own handler. */
#include "mock.h"

#include "gmc/gmc_8_1_d.h"
#include "gmc/gmc_8_1_sh_mask.h"
#include "ivsrcid/ivsrcid_vislands30.h"

#define FENCE_SOURCE VISLANDS30_IV_SRCID_CP_END_OF_PIPE
#define FAULT_SOURCE VISLANDS30_IV_SRCID_GFX_PAGE_INV_FAULT

/* The interrupt being dispatched, on any device. */
static struct amdgpu_iv_entry raised;
static DEFINE_SPINLOCK(raised_lock);

static void decode_iv(struct amdgpu_device *adev, struct amdgpu_ih_ring *ih,
		      struct amdgpu_iv_entry *entry)
{
	*entry = raised;
}

static void dispatch(struct amdgpu_device *adev, const struct amdgpu_iv_entry *entry)
{
	/* KFD is shown the ring's raw words, and ignores these. */
	static const u32 words[8];

	spin_lock(&raised_lock);
	raised = *entry;
	raised.iv_entry = words;
	raised.ih = &adev->irq.ih;
	raised.client_id = AMDGPU_IRQ_CLIENTID_LEGACY;
	driver.amdgpu_irq_dispatch(adev, raised.ih);
	spin_unlock(&raised_lock);
}

void mock_interrupt_fence(struct amdgpu_ring *ring)
{
	struct amdgpu_iv_entry entry = { .src_id = FENCE_SOURCE, .ring_id = ring->idx };

	dispatch(ring->adev, &entry);
}

void mock_interrupt_fault(struct amdgpu_device *adev, u32 vmid, u32 pasid, u64 address)
{
	u32 __iomem *registers = adev->rmmio;
	u32 page = address >> AMDGPU_GPU_PAGE_SHIFT;
	u32 status = REG_SET_FIELD(0, VM_CONTEXT1_PROTECTION_FAULT_STATUS, PROTECTIONS, 1) |
		     REG_SET_FIELD(0, VM_CONTEXT1_PROTECTION_FAULT_STATUS, VMID, vmid);
	struct amdgpu_iv_entry entry = {
		.src_id = FAULT_SOURCE,
		.src_data = { page },
		.vmid = vmid,
		.pasid = pasid,
	};

	writel(page, &registers[mmVM_CONTEXT1_PROTECTION_FAULT_ADDR]);
	writel(status, &registers[mmVM_CONTEXT1_PROTECTION_FAULT_STATUS]);
	dispatch(adev, &entry);
}

static int process_fence(struct amdgpu_device *adev, struct amdgpu_irq_src *source,
			 struct amdgpu_iv_entry *entry)
{
	driver.amdgpu_fence_process(adev->rings[entry->ring_id]);
	return 0;
}

int mock_interrupts_init(struct amdgpu_device *adev)
{
	static const struct amdgpu_ih_funcs ih_funcs = { .decode_iv = decode_iv };
	static const struct amdgpu_irq_src_funcs fence_funcs = { .process = process_fence };
	static struct amdgpu_irq_src_funcs fault_funcs;
	int error;

	fault_funcs.process = driver.gmc_v8_0_process_interrupt;
	adev->irq.ih_funcs = &ih_funcs;
	adev->gfx.eop_irq.funcs = &fence_funcs;
	adev->gmc.vm_fault.funcs = &fault_funcs;

	error = driver.amdgpu_irq_add_id(adev, AMDGPU_IRQ_CLIENTID_LEGACY, FENCE_SOURCE,
					 &adev->gfx.eop_irq);
	if (error)
		return error;
	return driver.amdgpu_irq_add_id(adev, AMDGPU_IRQ_CLIENTID_LEGACY, FAULT_SOURCE,
					&adev->gmc.vm_fault);
}
