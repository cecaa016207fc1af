# Rasch model for the quiz app's answer log: an ability per student, a difficulty per question.
# A few questions (the onboarding ones) have been answered by very many students.
import math

import numpy as np
from numba import cuda

n_students = 40000
n_questions = 6000
n_answers = 800000
max_sweeps = 40
prior = 1.0


@cuda.jit
def newton_step(ptr, other_id, correct, mine, other, sign, change):
    i = cuda.grid(1)
    if i < mine.shape[0]:
        grad = -prior * mine[i]
        info = prior
        for k in range(ptr[i], ptr[i + 1]):
            p = 1.0 / (1.0 + math.exp(-sign * (mine[i] - other[other_id[k]])))
            grad += sign * (correct[k] - p)
            info += p * (1.0 - p)
        mine[i] += grad / info
        change[i] = abs(grad / info)


def group_by(key, n, other, correct):
    order = np.argsort(key, kind="stable")
    ptr = np.concatenate([[0], np.cumsum(np.bincount(key, minlength=n))])
    return cuda.to_device(ptr), cuda.to_device(other[order]), cuda.to_device(correct[order])


rng = np.random.default_rng(5)
true_ability = rng.normal(0, 1, n_students)
true_difficulty = rng.normal(0, 1, n_questions)
popularity = 1.0 / (rng.permutation(n_questions) + 8.0) ** 0.9
student = rng.integers(0, n_students, n_answers).astype(np.int32)
question = rng.choice(n_questions, n_answers, p=popularity / popularity.sum()).astype(np.int32)
p_right = 1 / (1 + np.exp(true_difficulty[question] - true_ability[student]))
correct = (rng.random(n_answers) < p_right).astype(np.float32)

s_ptr, s_question, s_correct = group_by(student, n_students, question, correct)
q_ptr, q_student, q_correct = group_by(question, n_questions, student, correct)
d_ability = cuda.to_device(np.zeros(n_students))
d_difficulty = cuda.to_device(np.zeros(n_questions))
d_s_change = cuda.device_array(n_students)
d_q_change = cuda.device_array(n_questions)

tpb = 128
for sweep in range(max_sweeps):
    newton_step[math.ceil(n_students / tpb), tpb](
        s_ptr, s_question, s_correct, d_ability, d_difficulty, 1.0, d_s_change
    )
    newton_step[math.ceil(n_questions / tpb), tpb](
        q_ptr, q_student, q_correct, d_difficulty, d_ability, -1.0, d_q_change
    )
    biggest = max(d_s_change.copy_to_host().max(), d_q_change.copy_to_host().max())
    if sweep % 5 == 0:
        print("sweep", sweep, "largest change", biggest)
    if biggest < 1e-4:
        break

ability = d_ability.copy_to_host()
difficulty = d_difficulty.copy_to_host()
print("sweeps:", sweep + 1)
print("correlation with the truth:", np.corrcoef(difficulty, true_difficulty)[0, 1])
