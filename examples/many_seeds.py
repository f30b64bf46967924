"""Trains 32 seeds of an actor-critic on CartPole in one run, with everything under XLA.

    python examples/many_seeds.py runs/fast --learning_rate 0.01
    python examples/many_seeds.py runs/slow --learning_rate 0.001
    tfmetrics compare runs/fast runs/slow --out curves.png --figure curves

Kill it and run it again, and it logs the same numbers as if nothing had happened.
"""

import argparse

import tensorflow as tf

import tfmetrics as tfm

NUM_ENVS, HORIZON, HIDDEN, GAMMA, TIME_LIMIT = 16, 32, 32, 0.98, 200


def draw(key, salt, shape):
    """Uniform numbers from -1 to 1, which depend on the key and the salt alone."""
    return tf.random.stateless_uniform(shape, key * [1, 8] + [0, salt], -1, 1)


def start(key, seeds):
    """States of shape [seeds, envs, 5]: position, speed, angle, spin, and the steps so far."""
    return draw(key, 0, [seeds, NUM_ENVS, 5]) * [0.05, 0.05, 0.05, 0.05, 0]


def move(state, action):
    """A pole of 0.1 kg and 1 m on a cart of 1 kg, which is pushed with 10 N for 20 ms."""
    _, speed, angle, spin, age = tf.unstack(state, axis=-1)
    sin, cos = tf.sin(angle), tf.cos(angle)
    push = (20 * action - 10 + 0.05 * spin**2 * sin) / 1.1
    turn = (9.8 * sin - cos * push) / (0.5 * (4 / 3 - cos**2 / 11))
    state += tf.stack([speed, push - turn * cos / 22, spin, turn, 50 + 0 * age], -1) * 0.02
    fell = (tf.abs(state[..., 0]) > 2.4) | (tf.abs(state[..., 2]) > 0.2095)
    return state, fell, state[..., 4] > TIME_LIMIT - 0.5


class Agents(tf.Module):
    """A small network for each seed, with its environments. All have a first axis of seeds."""

    def __init__(self, seeds, learning_rate):
        self.seeds, self.learning_rate = seeds, learning_rate
        self.clock = tf.Variable(0, dtype=tf.int64)  # With `draw`, this is all the random state.
        key = tf.constant([0, 0], tf.int64)
        shapes = {(5, HIDDEN): 1.0, (1, HIDDEN): 0.5, (HIDDEN, 2): 0.01, (1, 2): 0.0}
        first = [size * draw(key, 4 + i, [seeds, *s]) for i, (s, size) in enumerate(shapes.items())]
        self.weights = [tf.Variable(each) for each in first]
        self.squares = [tf.Variable(tf.zeros_like(each)) for each in first]
        self.state = tf.Variable(start(key, seeds))

    def __call__(self, state):
        """The logit of pushing right, and the value, for states of shape [seeds, n, 5]."""
        w1, b1, w2, b2 = self.weights
        output = tf.tanh((state * [1, 1, 10, 1, 0]) @ w1 + b1) @ w2 + b2
        return output[..., 0], 10 * output[..., 1]

    def collect(self, record):
        """Takes HORIZON steps, and returns what happened as [HORIZON, seeds, envs, ...]."""
        state, rows = self.state.read_value(), tf.TensorArray(tf.float32, HORIZON)
        for t in tf.range(HORIZON):
            key = tf.stack([self.clock.assign_add(1), 0])
            goes_right = draw(key, 1, state.shape[:2]) < tf.tanh(self(state)[0] / 2)
            action = tf.cast(goes_right, tf.float32)
            after, fell, timed_out = move(state, action)
            record(tf.ones_like(action), fell, timed_out)
            flags = tf.stack([action, *(tf.cast(f, tf.float32) for f in (fell, timed_out))], -1)
            rows = rows.write(t, tf.concat([state, flags], -1))
            state = tf.where((fell | timed_out)[..., None], start(key, self.seeds), after)
        self.state.assign(state)
        return tf.reshape(rows.stack(), [HORIZON, self.seeds, NUM_ENVS, 8])

    def learn(self, rows):
        """One step of RMSProp on each seed's loss, which it returns."""
        action, fell, timed_out = tf.unstack(rows[..., 5:], axis=-1)
        states = tf.reshape(tf.transpose(rows[..., :5], [1, 0, 2, 3]), [self.seeds, -1, 5])
        with tf.GradientTape() as tape:
            outputs = (tf.reshape(each, [self.seeds, HORIZON, -1]) for each in self(states))
            logit, value = (tf.transpose(each, [1, 0, 2]) for each in outputs)

            def earlier(later, step):
                fell, timed_out, value = step
                return 1 + GAMMA * (1 - fell) * tf.where(timed_out > 0, value, later)

            with tape.stop_recording():
                last = self(self.state)[1]
                target = tf.scan(earlier, (fell, timed_out, value), last, reverse=True)
            error = tf.stop_gradient(target) - value
            surprise = tf.nn.sigmoid_cross_entropy_with_logits(action, logit)
            loss = tf.reduce_mean(surprise * tf.stop_gradient(error) + 0.01 * error**2, [0, 2])
        gradients = tape.gradient(loss, self.weights)
        for weight, square, gradient in zip(self.weights, self.squares, gradients, strict=True):
            square.assign(0.9 * square + 0.1 * gradient**2)
            weight.assign_sub(self.learning_rate * gradient * tf.math.rsqrt(square + 1e-6))
        return loss

    @tf.function(jit_compile=True)
    def evaluate(self):
        """The returns of each seed's greedy policy, always from the same starts."""
        state = start(tf.constant([-1, 0], tf.int64), self.seeds)
        alive, returns = tf.ones(state.shape[:2]), tf.zeros(state.shape[:2])
        for _ in tf.range(TIME_LIMIT):
            state, fell, _ = move(state, tf.cast(self(state)[0] > 0, tf.float32))
            returns, alive = returns + alive, tf.where(fell, 0.0, alive)
        return {"AverageReturn": returns}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder")
    parser.add_argument("--seeds", type=int, default=32)
    parser.add_argument("--learning_rate", type=float, default=0.01)
    parser.add_argument("--num_steps", type=int, default=200_000, help="for each seed")
    args = parser.parse_args()

    agents, every = Agents(args.seeds, args.learning_rate), args.num_steps // 20
    save = {"agents": agents}
    options = {"config": {"learning_rate": args.learning_rate}, "seeds": args.seeds, "save": save}
    with tfm.Run(args.folder, args.num_steps, report_every=every, **options) as run:
        # The environments are saved with the agents, so their episodes go on after a resume.
        save["recorder"] = recorder = tfm.Recorder(run.metrics, autoreset="same_step")

        @tf.function(jit_compile=True)
        def train():
            run.log(loss=agents.learn(agents.collect(recorder.step)))

        run.evaluate_every(every, agents.evaluate)
        for _ in run:
            train()


if __name__ == "__main__":
    main()
