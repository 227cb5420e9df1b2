/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/*
 * opengl [es]: GPU scopes around 20 frames of off-screen work, in OpenGL or OpenGL ES.
 * cc -O2 -pthread opengl.c -o opengl -lEGL -lGLESv2
 */
#define GPUTRACE_IMPLEMENTATION
#include "../gputrace.h"

#include <EGL/egl.h>
#include <EGL/eglext.h>
#include <GLES3/gl3.h>
#include <err.h>

#define SIDE 1024

static void create_context(EGLenum api)
{
	static const EGLint version[] = { EGL_CONTEXT_MAJOR_VERSION, 3, EGL_NONE };
	EGLDisplay display =
		eglGetPlatformDisplay(EGL_PLATFORM_SURFACELESS_MESA, EGL_DEFAULT_DISPLAY, NULL);
	GLuint image, framebuffer;
	EGLContext context;

	if (!eglInitialize(display, NULL, NULL) || !eglBindAPI(api))
		errx(1, "eglInitialize: error %#x", eglGetError());
	context = eglCreateContext(display, EGL_NO_CONFIG_KHR, EGL_NO_CONTEXT, version);
	if (!context || !eglMakeCurrent(display, EGL_NO_SURFACE, EGL_NO_SURFACE, context))
		errx(1, "no context: error %#x", eglGetError());
	glGenRenderbuffers(1, &image);
	glBindRenderbuffer(GL_RENDERBUFFER, image);
	glRenderbufferStorage(GL_RENDERBUFFER, GL_RGBA8, SIDE, SIDE);
	glGenFramebuffers(1, &framebuffer);
	glBindFramebuffer(GL_FRAMEBUFFER, framebuffer);
	glFramebufferRenderbuffer(GL_FRAMEBUFFER, GL_COLOR_ATTACHMENT0, GL_RENDERBUFFER, image);
}

static void clear(int times)
{
	for (int i = 0; i < times; i++) {
		glClearColor(i % 2, 0, 0, 1);
		glClear(GL_COLOR_BUFFER_BIT);
		glFlush();
	}
}

static void draw(struct gputrace_commands *commands)
{
	GPUTRACE_GPU_SCOPE(commands, "render", "scene");
	GPUTRACE_GPU_ENTER(commands, "render", "light");
	clear(1);
	GPUTRACE_GPU_LEAVE(commands);
	GPUTRACE_GPU_SCOPE_NAMED(commands, "render", "heavy");
	clear(16);
}

int main(int argc, char **argv)
{
	struct gputrace_commands commands = { 0 };
	struct gputrace_queue *queue;

	create_context(argc > 1 && argv[1][0] == 'e' ? EGL_OPENGL_ES_API : EGL_OPENGL_API);
	queue = GPUTRACE_QUEUE_OPENGL("main", eglGetProcAddress);
	GPUTRACE_FRAME();
	for (int frame = 0; frame < 20; frame++) {
		GPUTRACE_ENTER("render", "draw and wait");
		GPUTRACE_GPU_BEGIN(&commands, queue, NULL);
		draw(&commands);
		GPUTRACE_GPU_SUBMIT(&commands);
		GPUTRACE_QUEUE_COLLECT(queue);
		glFinish();
		GPUTRACE_LEAVE();
		GPUTRACE_FRAME();
	}
	GPUTRACE_QUEUE_DESTROY(queue);
	return glGetError() != GL_NO_ERROR;
}
