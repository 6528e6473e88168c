/* Calls the function that classify.py exports. */

#include <math.h>

#include "classify.h"

int main(void) {
    float points[classify_in_points_elements] = {0.5f, 0.5f, 2.1f, 0, -1, 5};
    int64_t labels[classify_out_result_label_elements];
    float confidences[classify_out_result_confidence_elements];
    if (classify_run(points, labels, confidences) != CANELA_OK) {
        fprintf(stderr, "%s\n", classify_last_error());
        return 1;
    }
    for (int k = 0; k < classify_out_result_label_elements; k++)
        printf("point %d: class %d, with confidence %.2f\n", k, (int)labels[k], confidences[k]);

    points[3] = NAN;
    if (classify_run(points, labels, confidences) == CANELA_CHECK_FAILED)
        printf("refused: %s\n", classify_last_error());
    return 0;
}
