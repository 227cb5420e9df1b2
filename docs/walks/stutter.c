/* SPDX-License-Identifier: MIT OR Apache-2.0 */
/*
 * Draws 240 frames at 60 fps, off the screen, with OpenGL ES. It meets a new material each second,
 * and stutters then. With --preload it does not. It needs no GPU, and knows nothing of gputrace.
 */
#include <EGL/egl.h>
#include <EGL/eglext.h>
#include <GLES3/gl3.h>
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define MATERIALS 4
#define FPS	  60
#define LAYERS	  2

static EGLDisplay display;
static EGLSurface surface;
static GLuint materials[MATERIALS];

static void start_opengl(void)
{
	static const EGLint wanted[] = { EGL_SURFACE_TYPE, EGL_PBUFFER_BIT, EGL_NONE };
	static const EGLint size[] = { EGL_WIDTH, 64, EGL_HEIGHT, 64, EGL_NONE };
	static const EGLint version[] = { EGL_CONTEXT_MAJOR_VERSION, 3, EGL_NONE };
	EGLConfig config;
	EGLContext context;
	EGLint count;

	/* Every run is then like a player's first. */
	setenv("MESA_SHADER_CACHE_DISABLE", "true", 1);
	display = eglGetPlatformDisplay(EGL_PLATFORM_SURFACELESS_MESA, EGL_DEFAULT_DISPLAY, NULL);
	if (!eglInitialize(display, NULL, NULL) ||
	    !eglChooseConfig(display, wanted, &config, 1, &count) || !count)
		errx(1, "EGL does not start (error %#x); install Mesa's drivers", eglGetError());
	surface = eglCreatePbufferSurface(display, config, size);
	context = eglCreateContext(display, config, EGL_NO_CONTEXT, version);
	if (!eglMakeCurrent(display, surface, surface, context))
		errx(1, "there is no OpenGL ES 3 (error %#x)", eglGetError());
}

static void attach_shader(GLuint program, GLenum kind, const char *body)
{
	const char *source[] = { "#version 300 es\nprecision highp float;\n", body };
	GLuint shader = glCreateShader(kind);

	glShaderSource(shader, 2, source, NULL);
	glCompileShader(shader);
	glAttachShader(program, shader);
}

static void load_material(int number)
{
	GLuint program = materials[number] = glCreateProgram();
	char source[256];

	snprintf(source, sizeof(source),
		 "out vec4 c; void main() { c = gl_FragCoord;"
		 " for (int i = 0; i < %d; i++) c = sin(c.yzwx * %d.5) + c; }",
		 LAYERS, number);
	attach_shader(program, GL_FRAGMENT_SHADER, source);
	attach_shader(
		program, GL_VERTEX_SHADER,
		"void main() { gl_Position = vec4(gl_VertexID & 1, gl_VertexID / 2, 0, 1); }");
	glLinkProgram(program);
	/* A driver finishes compiling a shader when it is first used. */
	glUseProgram(program);
	glDrawArrays(GL_TRIANGLES, 0, 3);
	glFinish();
}

static void draw(int material)
{
	if (!materials[material])
		load_material(material);
	glUseProgram(materials[material]);
	glDrawArrays(GL_TRIANGLES, 0, 3);
	glFinish();
}

static void wait_for_next_frame(void)
{
	const long period = 1000000000 / FPS;
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	time = (struct timespec){ .tv_nsec = period - time.tv_nsec % (period + 1) };
	nanosleep(&time, NULL);
}

int main(int argc, char **argv)
{
	int preloaded = argc > 1 && !strcmp(argv[1], "--preload") ? MATERIALS : 1;

	start_opengl();
	for (int material = 0; material < preloaded; material++)
		load_material(material);
	for (int frame = 0; frame < MATERIALS * FPS; frame++) {
		draw(frame / FPS);
		wait_for_next_frame();
		eglSwapBuffers(display, surface);
	}
	return 0;
}
