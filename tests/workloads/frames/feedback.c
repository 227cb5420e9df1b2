/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/*
 * Preloaded into a Wayland client, asks the compositor what became of each commit that has a
 * buffer. Appends "COMMIT_NS SEQUENCE" to the file $FEEDBACK: the commit's CLOCK_BOOTTIME, and the
 * refresh that showed it, or -1 if it was dropped.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <wayland-client.h>

#define NEXT(function) ((__typeof__(&function))dlsym(RTLD_NEXT, #function))

/* What is needed of the protocol presentation-time. */
static const struct wl_interface *any[7];
static const struct wl_message requests[] = { { "destroy", "", any }, { "feedback", "on", any } };
static const struct wl_message clock_id[] = { { "clock_id", "u", any } };
static const struct wl_message verdicts[] = { { "sync_output", "o", any },
					      { "presented", "uuuuuuu", any },
					      { "discarded", "", any } };
static const struct wl_interface presentation_type = { "wp_presentation", 1, 2,
						       requests,	  1, clock_id };
static const struct wl_interface feedback_type = {
	"wp_presentation_feedback", 1, 0, NULL, 3, verdicts
};

static struct wl_display *display;
static struct wl_event_queue *queue;
static struct wl_proxy *presentation;
static FILE *record;

static int on_verdict(const void *committed, void *feedback, uint32_t event,
		      const struct wl_message *message, union wl_argument *arguments)
{
	(void)message;
	if (event != 0) {
		fprintf(record, "%ld %ld\n", (long)committed, event == 1 ? arguments[5].u : -1L);
		wl_proxy_destroy(feedback);
	}
	return 0;
}

static int on_global(const void *unused, void *registry, uint32_t event,
		     const struct wl_message *message, union wl_argument *arguments)
{
	(void)unused, (void)message;
	if (event == 0 && !strcmp(arguments[1].s, presentation_type.name))
		presentation = wl_registry_bind(registry, arguments[0].u, &presentation_type, 1);
	return 0;
}

struct wl_display *wl_display_connect(const char *name)
{
	struct wl_display *connected = NEXT(wl_display_connect)(name);

	if (!connected || display)
		return connected;
	display = connected;
	record = fopen(getenv("FEEDBACK"), "a");
	setlinebuf(record);
	queue = wl_display_create_queue(display);
	struct wl_proxy *registry = (struct wl_proxy *)wl_display_get_registry(display);

	wl_proxy_set_queue(registry, queue);
	wl_proxy_add_dispatcher(registry, on_global, NULL, NULL);
	wl_display_roundtrip_queue(display, queue);
	return display;
}

struct wl_proxy *wl_proxy_marshal_flags(struct wl_proxy *proxy, uint32_t request,
					const struct wl_interface *type, uint32_t version,
					uint32_t flags, ...)
{
	static struct wl_proxy *attached;
	struct timespec time;
	long word[10];
	va_list list;

	/* Each argument fits a word, and the callee reads only those that the request has. */
	va_start(list, flags);
	for (int index = 0; index < 10; index++)
		word[index] = va_arg(list, long);
	va_end(list);
	if (presentation && !strcmp(wl_proxy_get_class(proxy), "wl_surface")) {
		if (request == WL_SURFACE_ATTACH && word[0])
			attached = proxy;
		if (request == WL_SURFACE_COMMIT && attached == proxy) {
			attached = NULL;
			wl_display_dispatch_queue_pending(display, queue);
			clock_gettime(CLOCK_BOOTTIME, &time);
			wl_proxy_add_dispatcher(
				NEXT(wl_proxy_marshal_flags)(presentation, 1, &feedback_type, 1, 0,
							     proxy, NULL),
				on_verdict, (void *)(time.tv_sec * 1000000000L + time.tv_nsec),
				NULL);
		}
	}
	return NEXT(wl_proxy_marshal_flags)(proxy, request, type, version, flags, word[0], word[1],
					    word[2], word[3], word[4], word[5], word[6], word[7],
					    word[8], word[9]);
}
