// Calls ROCm's real runtimes, and prints each call as "name result argument=value...". Without a
// GPU most fail. It starts each round on a line of input, and ends with the input.
#include <hip/hip_ext.h>
#include <hip/hip_runtime.h>
#include <hsa/hsa.h>
#include <hsa/hsa_ext_amd.h>
#include <roctracer/roctx.h>

#include <cstdio>

#define SHOW(name, arguments, ...) printf(#name " %d " arguments "\n", int(name(__VA_ARGS__)))

template <typename T> static __global__ void scale(T *values, T factor)
{
	*values *= factor;
}

extern "C" __attribute__((noinline)) void train_step()
{
	static char from[64], to[64];
	void *memory = nullptr, *arguments[] = { &memory, &memory };
	const auto stream = reinterpret_cast<hipStream_t>(2);
	const auto kernel = reinterpret_cast<const void *>(scale<float>);

	roctxRangePushA("step");
	roctxMarkA("halfway");
	roctxRangePushA("forward");
	SHOW(hipMalloc, "bytes=5000000000", &memory, 5000000000);
	SHOW(hipMemcpy, "bytes=48,direction=host to device", to, from, 48, hipMemcpyHostToDevice);
	SHOW(hipMemcpy2DAsync, "bytes=24,direction=device to host,stream=0x2", to, 16, from, 16, 8,
	     3, hipMemcpyDeviceToHost, stream);
	SHOW(hipLaunchKernel,
	     "block_x=64,block_y=4,block_z=2,grid_x=100,grid_y=20,grid_z=3,"
	     "kernel=scale<float>(float*, float),shared_bytes=512,stream=0x2",
	     kernel, dim3(100, 20, 3), dim3(64, 4, 2), arguments, 512, stream);
	SHOW(hipModuleLaunchKernel,
	     "block_x=4,block_y=5,block_z=6,grid_x=1,grid_y=2,grid_z=3,shared_bytes=7,stream=0x2",
	     nullptr, 1, 2, 3, 4, 5, 6, 7, stream, arguments, nullptr);
	roctxRangePop();
	const roctx_range_id_t range = roctxRangeStartA("epoch");
	SHOW(hipStreamSynchronize, "stream=0x2", stream);
	roctxRangePop();
	hsa_queue_t *queue;
	SHOW(hsa_queue_create, "agent=0x11,packets=1024", hsa_agent_t{ 17 }, 1024,
	     HSA_QUEUE_TYPE_MULTI, nullptr, nullptr, 0, 0, &queue);
	roctxRangeStop(range);
}

int main()
{
	puts("ready");
	while (fflush(stdout) == 0 && getchar() != EOF) {
		train_step();
		puts("done");
	}
}
