// SPDX-License-Identifier: MIT OR GPL-2.0
/* Dresses a QEMU device up as an Intel GPU, and lets i915's own PCI probe run on it. */
#include <linux/irq.h>
#include <linux/kprobes.h>
#include <linux/module.h>
#include <linux/pci.h>
#include <linux/pm_runtime.h>

#include "mock.h"

/* bochs-display, whose first BAR is plain RAM. */
#define HOST_VENDOR    0x1234
#define HOST_DEVICE    0x1111
#define TIGER_LAKE_GT2 0x9a49

#define GRAPHICS_CONTROL	 0x50 /* in configuration space */
#define GRAPHICS_CONTROL_1G_GGTT (1 << 6)

struct mock_gpu mock = { .lock = __SPIN_LOCK_UNLOCKED(mock.lock) };

/* The real function sets up forcewake, whose handshake RAM cannot answer. */
static int replace_init_mmio(struct kprobe *probe, struct pt_regs *regs)
{
	instruction_pointer_set(regs, (unsigned long)mock_registers_attach);
	return 1;
}

/* Only a probe with a post handler may change the instruction pointer. */
static void allow_jump(struct kprobe *probe, struct pt_regs *regs, unsigned long flags)
{
}

/* By now the engines exist, and nothing has been submitted. */
static int before_first_resume(struct kprobe *probe, struct pt_regs *regs)
{
	mock_engines_attach((struct intel_gt *)regs_get_kernel_argument(regs, 0));
	return 0;
}

static int before_register_wait(struct kprobe *probe, struct pt_regs *regs)
{
	i915_reg_t reg = { .reg = regs_get_kernel_argument(regs, 1) };

	mock_registers_acknowledge(reg, regs_get_kernel_argument(regs, 2),
				   regs_get_kernel_argument(regs, 3));
	return 0;
}

/* The ioctl reads the timestamp raw. */
static int before_reg_read(struct kprobe *probe, struct pt_regs *regs)
{
	mock_registers_latch_timestamp();
	return 0;
}

static struct kprobe init_mmio_hook = {
	.symbol_name = "i915:intel_uncore_init_mmio",
	.pre_handler = replace_init_mmio,
	.post_handler = allow_jump,
};

static struct kprobe resume_hook = {
	.symbol_name = "i915:intel_gt_resume",
	.pre_handler = before_first_resume,
};

static struct kprobe register_wait_hook = {
	.symbol_name = "i915:__intel_wait_for_register_fw",
	.pre_handler = before_register_wait,
};

static struct kprobe reg_read_hook = {
	.symbol_name = "i915:i915_reg_read_ioctl",
	.pre_handler = before_reg_read,
};

static struct kprobe *hooks[] = { &init_mmio_hook, &resume_hook, &register_wait_hook,
				  &reg_read_hook };

static void remove_display(struct intel_device_info *info)
{
	/* Later kernels look the display up by the device's id, and know none for ours. */
#if MOCK_LINUX_6_1
	struct intel_runtime_info *runtime = (struct intel_runtime_info *)&info->__runtime;

	runtime->pipe_mask = 0;
	runtime->display.ip.ver = 0;
	runtime->has_dmc = false;
	memset(&info->display, 0, sizeof(info->display));
#endif
}

/* The driver's own description of the chip, less the display and protected content. */
static const struct intel_device_info *describe_chip(const struct pci_driver *driver)
{
	const struct pci_device_id *id = driver->id_table;
	struct intel_device_info *info;

	while (id->vendor && id->device != TIGER_LAKE_GT2)
		id++;
	info = id->vendor ? kmemdup((void *)id->driver_data, sizeof(*info), GFP_KERNEL) : NULL;
	if (info) {
		remove_display(info);
		info->has_pxp = false;
	}
	return info;
}

/* Splits the RAM into the BAR of registers and GGTT, and an aperture that nothing uses. */
static int fit_hardware(struct pci_dev *pdev)
{
	struct resource *registers = &pdev->resource[0], *aperture = &pdev->resource[2];
	/* The driver needs a line to request. The mock calls the engines' handlers itself. */
	int irq = irq_alloc_desc(NUMA_NO_NODE);

	if (irq < 0)
		return irq;
	irq_set_chip_and_handler(irq, &dummy_irq_chip, handle_simple_irq);
	irq_clear_status_flags(irq, IRQ_NOREQUEST);
	pdev->irq = irq;

	if (aperture->parent)
		release_resource(aperture);
	aperture->start = registers->start + SZ_16M;
	aperture->end = registers->end;
	aperture->flags = registers->flags;
	aperture->parent = registers->parent;
	registers->end = aperture->start - 1;

	pdev->revision = 1;
	return pcibios_err_to_errno(
		pci_write_config_word(pdev, GRAPHICS_CONTROL, GRAPHICS_CONTROL_1G_GGTT));
}

static int __init mock_init(void)
{
	struct pci_dev *pdev = pci_get_device(HOST_VENDOR, HOST_DEVICE, NULL);
	struct device_driver *driver = driver_find("i915", &pci_bus_type);
	const struct intel_device_info *chip = driver ? describe_chip(to_pci_driver(driver)) : NULL;
	int err;

	if (!chip) {
		pr_err("mock_i915: load i915 first\n");
		return -ENODEV;
	}
	if (!pdev || pdev->driver || pci_resource_len(pdev, 0) != SZ_32M) {
		pr_err("mock_i915: needs an unbound -device bochs-display,vgamem=32M\n");
		return -ENODEV;
	}

	err = fit_hardware(pdev) ?: register_kprobes(hooks, ARRAY_SIZE(hooks));
	if (err)
		return err;

	/* This runs the probe. */
	err = pci_add_dynid(to_pci_driver(driver), HOST_VENDOR, HOST_DEVICE, PCI_ANY_ID, PCI_ANY_ID,
			    0, 0, (unsigned long)chip);
	if (err || !pdev->driver) {
		unregister_kprobes(hooks, ARRAY_SIZE(hooks));
		return err ?: -EIO;
	}
	unregister_kprobe(&init_mmio_hook);
	unregister_kprobe(&resume_hook);

	pdev->vendor = PCI_VENDOR_ID_INTEL;
	pdev->device = TIGER_LAKE_GT2;
	RUNTIME_INFO(mock.i915)->device_id = TIGER_LAKE_GT2;
	pm_runtime_forbid(&pdev->dev);

	mock_oa_attach();
	mock_controls_create();
	return 0;
}

/* There is no exit: the driver keeps pointers into this module. */
module_init(mock_init);
MODULE_DESCRIPTION("Mock hardware for the i915 driver");
MODULE_LICENSE("Dual MIT/GPL");
