/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/* The TSV records that tests take their expected values from. */
#include <err.h>
#include <inttypes.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "internal.h"

FILE *gpu_open_record(const char *path, const char *header)
{
	bool is_stdout = !strcmp(path, "-");
	FILE *file = is_stdout ? fdopen(dup(STDOUT_FILENO), "w") : fopen(path, "ae");

	if (!file || (!is_stdout && flock(fileno(file), LOCK_EX) < 0))
		err(1, "%s", path);
	if (is_stdout || lseek(fileno(file), 0, SEEK_END) <= 0)
		fprintf(file, "%s\n", header);
	return file;
}

void gpu_close_record(FILE *file, const char *path)
{
	if (ferror(file) || fclose(file))
		err(1, "%s", path);
}

void gpu_write_jobs(const struct gpu *gpu, const char *path)
{
	FILE *file = gpu_open_record(
		path, "pid\ttid\tengine\tcontext\tseqno\tsubmitted_ns\tstart_ns\tend_ns");
	pid_t pid = getpid();

	for (const struct gpu_job *job = gpu->jobs; job; job = job->next)
		fprintf(file,
			"%d\t%d\t%s\t%" PRIu64 "\t%" PRIu64 "\t%" PRIu64 "\t%" PRIu64 "\t%" PRIu64
			"\n",
			pid, job->tid, gpu->backend->engines[job->engine], job->context, job->seqno,
			job->submitted_ns, job->start_ns, job->end_ns);
	gpu_close_record(file, path);
}

void gpu_write_waits(const struct gpu *gpu, const char *path)
{
	FILE *file = gpu_open_record(path, "tid\tpath\tcontext\tseqno\tbegin_ns\tend_ns");

	for (const struct gpu_wait *wait = gpu->waits; wait; wait = wait->next)
		fprintf(file, "%d\t%s\t%" PRIu64 "\t%" PRIu64 "\t%" PRIu64 "\t%" PRIu64 "\n",
			wait->tid, gpu_wait_path_names[wait->path], wait->job->context,
			wait->job->seqno, wait->begin_ns, wait->end_ns);
	gpu_close_record(file, path);
}
