"""The vocabulary of common photo captions, grouped by grammatical and semantic role.

Only captions made of these words are converted, so no part-of-speech tagger is needed and a misspelt or
unusual caption is skipped. A `_` joins the words of a compound.
"""

from vqadata.steps.derive.scene_questions.scenes import COLORS as _COLORS
from vqadata.text.inflect import to_plural


def _parse_words(text: str) -> frozenset[str]:
    return frozenset(word.replace("_", " ") for word in text.split())


def _parse_nouns(text: str) -> frozenset[str]:
    return _parse_words(text) | frozenset(map(to_plural, _parse_words(text)))


PEOPLE = _parse_nouns("""
    adult baby batter boy catcher chef child cowboy driver family father friend girl guy kid lady man mother
    officer passenger pedestrian person pitcher player rider skateboarder skater skier snowboarder soldier
    student surfer teenager toddler tourist umpire woman worker
""")
ANIMALS = _parse_nouns("""
    bear bird bull calf camel cat cattle cow deer dog donkey duck elephant giraffe goat goose horse kitten
    lamb lion monkey owl parrot pig pigeon polar_bear pony puppy rabbit ram seagull sheep squirrel swan zebra
""")
#: Nouns that take no article.
UNCOUNTED = _parse_words("""
    bacon bread broccoli cereal cheese coffee corn food fruit hay ice_cream juice lettuce luggage meat milk
    orange_juice pasta rice soup tea toast wine beer grass snow water sand dirt
""")
GAMES = _parse_words("baseball basketball football frisbee golf soccer tennis video_games volleyball wii")
CLOTHES = _parse_nouns("""
    apron cap coat costume dress glasses glove hat helmet jacket jeans necktie pants scarf shirt shoe shorts
    skirt suit sunglasses sweater tie uniform vest wetsuit
""")
#: Objects that contain or support other objects.
CONTAINERS = _parse_nouns("""
    bag basket bathtub bed bench blender boat bowl box bucket bus cage car cart chair container couch counter
    cup cutting_board desk dish dresser jar microwave mug oven pan plate platter pot refrigerator shelf sink
    sofa stove suitcase table toilet tray truck tub vase branch rug blanket window_sill fridge
""")
SCENERY = _parse_nouns("""
    air airport backyard bathroom beach bedroom city classroom court desert dining_room dock enclosure farm
    field forest garage garden grass harbor highway hill hillside intersection kitchen lake living_room
    market meadow mountain museum ocean office park parking_lot pasture pen pond pool restaurant river road
    room runway sand sea shop sidewalk skate_park sky slope snow stadium station store street tarmac track
    trail water woods yard zoo
""")
THINGS = (
    ANIMALS
    | CLOTHES
    | CONTAINERS
    | (UNCOUNTED - SCENERY)
    | _parse_nouns("""
    airliner airplane apple backpack ball balloon banana bat bicycle bike book bottle cabinet cake camera
    candle carriage carrot cell_phone cellphone circle clock computer controller cookie cupcake curtain doll
    donut door doughnut fence fire_hydrant flag flower fork frisbee guitar hamburger hot_dog hotdog hydrant
    jet keyboard kite knife lamp laptop lemon mirror monitor motor_bike motor_cycle motorbike motorcycle mouse
    muffin newspaper orange parking_meter pastry phone pie pillow pizza plane pole purse racket racquet remote
    remote_control salad sandwich scissors scooter sign skate_board skateboard ski snow_board snowboard spoon
    square star statue stop_sign strawberry surf_board surfboard teddy_bear television tomato toothbrush
    towel tower toy tractor traffic_light train tree triangle trolley tv umbrella urinal van vegetable wagon
    wave building church bridge
""")
)
#: Nouns that may appear in a question, and are never its answer.
BACKGROUND = _parse_nouns("animal ceiling floor ground house ledge path platform ramp rock wall window")
NOUNS = PEOPLE | THINGS | SCENERY | BACKGROUND | GAMES
#: Quantifiers, which are skipped: the head of "a herd of sheep" is "sheep".
QUANTITIES = _parse_nouns("bunch couple crowd flock group herd pair piece pile row slice stack")

COLORS = _parse_words(_COLORS) | {"grey"}
#: Compounds in which the colour names a variety, not an attribute.
KINDS_BY_COLOR = _parse_nouns("""
    black_bear brown_bear red_wine white_wine white_rice brown_rice white_bread green_salad green_vegetable
    orange_tree orange_cake green_tea
""")
NUMBERS = _parse_words("two three four five six seven eight nine ten")
ADJECTIVES = _parse_words("""
    antique asian beautiful big bright busy clean clear cloudy cluttered colorful crowded cute dark dirty
    double_decker dry elderly empty fancy female fenced fluffy fresh furry giant grassy happy huge large
    little lone long lush male messy modern narrow nice old older open pretty professional public rocky rusty
    sandy shiny single sliced small snow_covered snowy steep striped stuffed tall tiled tiny very vintage wet
    wild wooden young
""")
#: Nouns that often modify another noun: a brick wall, a tennis racket.
QUALIFIERS = _parse_words("""
    birthday brick cargo cement chocolate christmas commercial commuter concrete dining dinner fighter fire
    freight glass leather metal paper passenger pepperoni picnic plastic police railroad school steel stone
    tabby tile transit wood
""")

# Each verb as its infinitive and its -ing form.
_TRANSITIVE = """
    carry:carrying catch:catching cut:cutting drink:drinking drive:driving eat:eating feed:feeding fly:flying
    hit:hitting hold:holding hug:hugging kick:kicking pet:petting play:playing prepare:preparing pull:pulling
    push:pushing read:reading ride:riding swing:swinging throw:throwing use:using watch:watching wear:wearing
"""
_INTRANSITIVE = """
    float:floating graze:grazing hang:hanging jump:jumping lay:lying lean:leaning lie:lying pose:posing
    rest:resting run:running sit:sitting ski:skiing sleep:sleeping stand:standing surf:surfing swim:swimming
    travel:traveling wait:waiting walk:walking move:moving
"""
_FORMS = dict(pair.split(":") for pair in (_TRANSITIVE + _INTRANSITIVE).split())
PLAIN_VERBS = frozenset(_FORMS)
TRANSITIVE = frozenset(pair.split(":")[1] for pair in _TRANSITIVE.split())
PARTICIPLES = _parse_words("displayed docked gathered mounted parked perched placed seated stacked stopped")
#: From each form of a verb to the one that follows "is".
VERBS = (
    {form: form for form in (*_FORMS.values(), *PARTICIPLES)}
    | {"laying": "lying"}  # as captions often have it
    | _FORMS
    | {to_plural(infinitive): form for infinitive, form in _FORMS.items()}
)

PREPOSITIONS = _parse_words("""
    above across against along around at behind below beneath beside by down in in_front_of inside inside_of
    near next_to on on_top_of outside outside_of over past through under underneath up with
""")
ARTICLES = _parse_words("a an the some several many")
POSSESSIVES = _parse_words("his her their its")
#: Other words that end a noun phrase.
JOINING = _parse_words("and as for from has have into is are near of off onto or that to which while who , .")
