static volatile int calls;

__attribute__((noipa)) void shape_late(void)
{
	calls++;
}

__attribute__((constructor)) static void on_load(void)
{
	shape_late();
}
