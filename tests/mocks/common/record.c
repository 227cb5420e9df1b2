// SPDX-License-Identifier: MIT OR GPL-2.0
/* Every finished job, as a TSV file in debugfs. Writing to the file empties it. */
#include <linux/debugfs.h>
#include <linux/seq_file.h>
#include <linux/vmalloc.h>

#include "engine.h"

#define CAPACITY 200000

static struct mock_record *records;
static struct dentry *published;
static size_t count; /* goes on past CAPACITY */
static DEFINE_SPINLOCK(lock);

void mock_record_add(const struct mock_record *record)
{
	unsigned long flags;

	spin_lock_irqsave(&lock, flags);
	if (count < CAPACITY)
		records[count] = *record;
	/* Readers take no lock. */
	smp_store_release(&count, count + 1);
	spin_unlock_irqrestore(&lock, flags);
}

static void *row_start(struct seq_file *file, loff_t *row)
{
	size_t rows = smp_load_acquire(&count); /* pairs with mock_record_add() */

	if (rows > CAPACITY)
		return ERR_PTR(-EOVERFLOW);
	if (*row == 0)
		return SEQ_START_TOKEN;
	return *row <= rows ? &records[*row - 1] : NULL;
}

static void *row_next(struct seq_file *file, void *previous, loff_t *row)
{
	++*row;
	return row_start(file, row);
}

static void row_stop(struct seq_file *file, void *last)
{
}

static int row_show(struct seq_file *file, void *row)
{
	const struct mock_record *record = row;

	if (row == SEQ_START_TOKEN)
		seq_puts(file, "device\tengine\torigin\tcontext\tseqno\t"
			       "handed_ns\tstart_ns\tend_ns\tcopied_bytes\n");
	else
		seq_printf(file, "%s\t%s\t%s\t%llu\t%llu\t%llu\t%llu\t%llu\t%llu\n", record->device,
			   record->engine, record->from_user ? "user" : "kernel", record->context,
			   record->seqno, record->handed_ns, record->start_ns, record->end_ns,
			   record->copied_bytes);
	return 0;
}

static const struct seq_operations row_operations = {
	.start = row_start,
	.next = row_next,
	.stop = row_stop,
	.show = row_show,
};

static int jobs_open(struct inode *inode, struct file *file)
{
	return seq_open(file, &row_operations);
}

static ssize_t jobs_clear(struct file *file, const char __user *text, size_t size, loff_t *offset)
{
	spin_lock_irq(&lock);
	count = 0;
	spin_unlock_irq(&lock);
	return size;
}

static const struct file_operations jobs_operations = {
	.open = jobs_open,
	.read = seq_read,
	.write = jobs_clear,
	.llseek = seq_lseek,
	.release = seq_release,
};

int mock_record_init(const char *directory)
{
	records = vmalloc(array_size(CAPACITY, sizeof(*records)));
	if (!records)
		return -ENOMEM;
	published = debugfs_create_dir(directory, NULL);
	debugfs_create_file("jobs", 0644, published, NULL, &jobs_operations);
	return 0;
}

void mock_record_exit(void)
{
	debugfs_remove(published);
	vfree(records);
}
