/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/*
 * gl-frames COUNT: clears an off-screen image and waits for it, COUNT times, through the
 * system's OpenGL driver. Prints the renderer. Link with -lEGL -lGLESv2.
 */
#include <EGL/egl.h>
#include <EGL/eglext.h>
#include <GLES3/gl3.h>
#include <err.h>
#include <stdio.h>
#include <stdlib.h>

#define SIDE 256

static void create_context(void)
{
	static const EGLint version[] = { EGL_CONTEXT_MAJOR_VERSION, 3, EGL_NONE };
	EGLDisplay display =
		eglGetPlatformDisplay(EGL_PLATFORM_SURFACELESS_MESA, EGL_DEFAULT_DISPLAY, NULL);
	EGLContext context;

	if (!eglInitialize(display, NULL, NULL))
		errx(1, "eglInitialize: error %#x", eglGetError());
	context = eglCreateContext(display, EGL_NO_CONFIG_KHR, EGL_NO_CONTEXT, version);
	if (!context || !eglMakeCurrent(display, EGL_NO_SURFACE, EGL_NO_SURFACE, context))
		errx(1, "no OpenGL ES 3 context: error %#x", eglGetError());
}

static void create_target(void)
{
	GLuint image, framebuffer;

	glGenRenderbuffers(1, &image);
	glBindRenderbuffer(GL_RENDERBUFFER, image);
	glRenderbufferStorage(GL_RENDERBUFFER, GL_RGBA8, SIDE, SIDE);
	glGenFramebuffers(1, &framebuffer);
	glBindFramebuffer(GL_FRAMEBUFFER, framebuffer);
	glFramebufferRenderbuffer(GL_FRAMEBUFFER, GL_COLOR_ATTACHMENT0, GL_RENDERBUFFER, image);
	if (glCheckFramebufferStatus(GL_FRAMEBUFFER) != GL_FRAMEBUFFER_COMPLETE)
		errx(1, "the framebuffer is incomplete");
}

/* Tests look for this name in stacks. */
__attribute__((noipa)) static void draw_frame(int frame)
{
	glClearColor(frame % 2, 0, 0, 1);
	glClear(GL_COLOR_BUFFER_BIT);
	glFinish();
	if (glGetError())
		errx(1, "frame %d failed", frame);
}

int main(int argc, char **argv)
{
	int frames = argc == 2 ? atoi(argv[1]) : 0;

	if (frames <= 0)
		errx(2, "usage: gl-frames COUNT");
	create_context();
	create_target();
	puts((const char *)glGetString(GL_RENDERER));
	for (int frame = 0; frame < frames; frame++)
		draw_frame(frame);
	return 0;
}
