import pytest

from vqadata.text.inflect import to_plural, to_singular, with_article

FORMS = """
    cube:cubes person:people bus:buses wine_glass:wine_glasses knife:knives sheep:sheep ski:skis tie:ties
    puppy:puppies toy:toys bench:benches box:boxes horse:horses vase:vases policeman:policemen human:humans
    slice_of_pizza:slices_of_pizza scissors:scissors tomato:tomatoes photo:photos mouse:mice tv:tvs
    cookie:cookies shoe:shoes glove:gloves toothbrush:toothbrushes taxi:taxis house:houses
"""


@pytest.mark.parametrize("pair", FORMS.split())
def test_inflection_round_trips_and_is_idempotent(pair):
    singular, plural = pair.replace("_", " ").split(":")
    assert (to_plural(singular), to_singular(plural), to_plural(plural), to_singular(singular)) == (
        plural,
        singular,
        plural,
        singular,
    )


def test_the_article_depends_on_the_initial_sound():
    assert [with_article(noun) for noun in ("orange", "cube", "uniform", "umbrella")] == [
        "an orange",
        "a cube",
        "a uniform",
        "an umbrella",
    ]
