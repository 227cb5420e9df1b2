long now(void);
int hipLaunchKernel(long times[2]);
