// SPDX-License-Identifier: MIT OR GPL-2.0
/* The command streamer. Of a context's ring it obeys stores, batch starts and interrupts. */
#include "mock.h"

#include "gt/intel_engine_regs.h"
#include "gt/intel_gpu_commands.h"
#include "gt/intel_lrc_reg.h"
#include "i915_reg.h"

#define UNSCRIPTED_BATCH_US 1000
#define BATCH_IN_PPGTT	    BIT(8)
#define OPERANDS	    4 /* as many as any obeyed command needs */

/* An MI command's client and opcode, or the same bits of a 3D command. */
#define KIND(header) ((u32)(header) >> 23)

static u32 command_dwords(u32 header)
{
	if (KIND(header) < 0x10)
		return 1;
	return (header & (KIND(header) == KIND(MI_FLUSH_DW) ? 0x3f : 0xff)) + 2;
}

void mock_ring_end_script(struct mock_engine *engine)
{
	if (engine->script)
		smp_store_release(&engine->script->end_ns, ktime_get_boottime_ns());
	engine->script = NULL;
}

/* A request stores its seqno less one before its batch, and its seqno after. */
static void store(struct mock_engine *engine, u32 address, u32 value)
{
	u32 *target = mock_ggtt_lookup(address);

	mock_ring_end_script(engine);
	smp_store_release(target, value);
	engine->last_store = value;
}

static void start_batch(struct mock_engine *engine, u64 address)
{
	const struct mock_port *port = engine->ports;
	u64 root = (u64)port->image[CTX_PDP0_UDW] << 32 | port->image[CTX_PDP0_LDW];
	struct mock_script *script = mock_ppgtt_lookup(root, address);
	u32 duration_us = UNSCRIPTED_BATCH_US;
	u64 now = ktime_get_boottime_ns();

	if (PAGE_ALIGNED(script) && script->magic == MOCK_SCRIPT_MAGIC) {
		duration_us = READ_ONCE(script->duration_us);
		script->context = port->fence_context;
		script->seqno = engine->last_store + 1;
		script->start_ns = now;
		engine->script = script;
	}

	if (duration_us == MOCK_SCRIPT_HANG) {
		engine->batch_due_ns = U64_MAX;
		return;
	}
	engine->batch_due_ns = now + (u64)duration_us * NSEC_PER_USEC;
	hrtimer_start(&engine->batch_timer, engine->batch_due_ns, HRTIMER_MODE_ABS);
}

static void execute(struct mock_engine *engine, u32 header, const u32 *operand)
{
	switch (KIND(header)) {
	case KIND(MI_USER_INTERRUPT):
		/* From Gen11 on it is never masked, whether or not anybody waits. */
		engine->raised |= GT_RENDER_USER_INTERRUPT;
		break;
	case KIND(MI_STORE_DWORD_IMM):
		if (header & MI_USE_GGTT)
			store(engine, operand[0], operand[2]);
		break;
	case KIND(MI_FLUSH_DW):
		if (header & MI_FLUSH_DW_OP_STOREDW && operand[0] & MI_FLUSH_DW_USE_GTT &&
		    !(header & MI_FLUSH_DW_STORE_INDEX))
			store(engine, operand[0] & ~MI_FLUSH_DW_USE_GTT, operand[2]);
		break;
	case KIND(GFX_OP_PIPE_CONTROL(6)):
		if (operand[0] & PIPE_CONTROL_QW_WRITE &&
		    operand[0] & PIPE_CONTROL_GLOBAL_GTT_IVB &&
		    !(operand[0] & PIPE_CONTROL_STORE_DATA_INDEX))
			store(engine, operand[1], operand[3]);
		break;
	case KIND(MI_BATCH_BUFFER_START):
		/* The driver's own batches, in the GGTT, only set up state. */
		if (header & BATCH_IN_PPGTT)
			start_batch(engine, (u64)operand[1] << 32 | operand[0]);
		break;
	}
}

static u32 ring_size(const u32 *image)
{
	return (image[CTX_RING_CTL] & RING_NR_PAGES) + PAGE_SIZE;
}

static u32 fetch(const u32 *image, u32 dword)
{
	u32 offset = (image[CTX_RING_HEAD] + 4 * dword) % ring_size(image);

	return *(u32 *)mock_ggtt_lookup(image[CTX_RING_START] + offset);
}

/* Runs the current context. Returns whether it reached its tail; if not, a batch is running. */
bool mock_ring_run(struct mock_engine *engine)
{
	const struct mock_port *port = engine->ports;
	u32 *image = port->image;

	if (ktime_get_boottime_ns() < engine->batch_due_ns)
		return false;
	engine->batch_due_ns = 0;

	while (!engine->batch_due_ns) {
		u32 left = (port->tail - image[CTX_RING_HEAD]) % ring_size(image) / 4;
		u32 header, dwords, operand[OPERANDS] = {}, i;

		if (!left)
			return true;
		header = fetch(image, 0);
		dwords = command_dwords(header);
		if (WARN_ONCE(dwords > left, "mock_i915: %#x runs past the tail\n", header))
			return true;

		for (i = 0; i < OPERANDS && i + 1 < dwords; i++)
			operand[i] = fetch(image, i + 1);
		image[CTX_RING_HEAD] = (image[CTX_RING_HEAD] + 4 * dwords) % ring_size(image);
		execute(engine, header, operand);
	}
	return false;
}
