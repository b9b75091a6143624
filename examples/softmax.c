// Compiles a softmax, saves it, loads it back and launches it. Usage: softmax emulator|cuda|hip FOLDER
#include <math.h>
#include <ordinate_c.h>
#include <stdio.h>
#include <stdlib.h>

enum { ROWS = 5, COLUMNS = 300 };

static const char *PROGRAM =
    "ordinate 1\n"
    "param R: 1..=4096\n"
    "scalar scale: f32\n"
    "input x: f32[R, 300]\n"
    "output y: f32[R, 300]\n"
    "dim i: R\n"
    "dim j: 300\n"
    "map softmax {\n"
    "  %x = load x[i, j]\n"
    "  %scale = load scale[]\n"
    "  %scaled = mul %x, %scale\n"
    "  %top = reduce max %scaled over j\n"
    "  %below = sub %scaled, %top\n"
    "  %e = exp %below\n"
    "  %total = reduce add %e over j\n"
    "  %y = div %e, %total\n"
    "  store %y -> y[i, j]\n"
    "}\n";

static void check(OrdinateStatus status) {
    if (status != ORDINATE_STATUS_OK) {
        fprintf(stderr, "error %d: %s\n", (int)status, ordinate_last_error());
        exit(2);
    }
}

int main(int count, char **words) {
    if (count != 3) {
        fprintf(stderr, "usage: softmax emulator|cuda|hip FOLDER\n");
        return 2;
    }
    OrdinateDevice *device;
    OrdinateExecutable *executable;
    check(ordinate_device_open(words[1], 0, &device));
    check(ordinate_compile(PROGRAM, ordinate_device_target(device), &executable));
    check(ordinate_executable_save(executable, words[2]));
    ordinate_executable_free(executable);
    check(ordinate_executable_load(words[2], &executable));

    // This session allocates x and y. An application would list its own device pointers, and pass its stream below.
    OrdinateSession *session;
    OrdinateSize rows = {"R", ROWS};
    check(ordinate_session_create(device, executable, &rows, 1, NULL, 0, &session));
    static float x[ROWS * COLUMNS], y[ROWS * COLUMNS];
    for (int at = 0; at < ROWS * COLUMNS; at++) x[at] = (float)(at % 17);
    float scale = 0.25f;
    check(ordinate_session_write(session, "x", x, sizeof x));
    check(ordinate_session_write(session, "scale", &scale, sizeof scale));
    check(ordinate_session_launch(session, NULL));
    check(ordinate_session_read(session, "y", y, sizeof y));

    double worst = 0;
    for (int row = 0; row < ROWS * COLUMNS; row += COLUMNS) {
        double total = 0;
        for (int at = row; at < row + COLUMNS; at++) total += exp(x[at] * scale);
        for (int at = row; at < row + COLUMNS; at++) worst += fabs(y[at] - exp(x[at] * scale) / total);
    }
    printf("on %s for %s, the errors add up to %.1e\n", words[1], ordinate_device_target(device), worst);
    ordinate_session_free(session);
    ordinate_executable_free(executable);
    ordinate_device_free(device);
    return worst < 1e-5 ? 0 : 1;
}
