"""A Django site in one file. Its views read cookies and headers that they do not name in `Vary`."""

from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.http import HttpRequest, HttpResponse
from django.middleware.csrf import get_token
from django.shortcuts import redirect
from django.urls import path
from django.views.decorators.cache import cache_control

settings.configure(
    SECRET_KEY="not secret",
    ALLOWED_HOSTS=["*"],
    ROOT_URLCONF=__name__,
    SESSION_ENGINE="django.contrib.sessions.backends.cache",
    SECURE_SSL_REDIRECT=True,
    SECURE_REDIRECT_EXEMPT=["^(?!secure/)"],
    MIDDLEWARE=[
        "django.middleware.security.SecurityMiddleware",
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.middleware.csrf.CsrfViewMiddleware",
    ],
)
KEYS = {"key-of-alice": "alice", "key-of-bob": "bob"}
public = cache_control(public=True, max_age=600)


def home(request: HttpRequest) -> HttpResponse:
    return HttpResponse(f"Hello, {request.session.get('user', 'stranger')}")


def account(request: HttpRequest) -> HttpResponse:
    user = request.session.get("user")
    return HttpResponse(f"Account of {user}") if user else redirect("/login/")


def form(request: HttpRequest) -> HttpResponse:
    return HttpResponse(f'<input name="csrfmiddlewaretoken" value="{get_token(request)}">')


def log_in(request: HttpRequest) -> HttpResponse:
    if request.method != "POST":
        return form(request)
    request.session["user"] = request.POST["user"]
    return redirect("/account/")


def log_out(request: HttpRequest) -> HttpResponse:
    request.session.flush()
    return redirect("/")


def send(request: HttpRequest) -> HttpResponse:
    return HttpResponse(f"Thanks, {request.session.get('user', 'stranger')}")


def choose_currency(request: HttpRequest) -> HttpResponse:
    response = redirect("/prices/")
    response.set_cookie("currency", request.POST["currency"])
    return response


def prices(request: HttpRequest) -> HttpResponse:
    return HttpResponse(f"Prices in {request.COOKIES.get('currency', 'dollars')}")


def invoice(request: HttpRequest) -> HttpResponse:
    user = KEYS.get(request.headers.get("X-Api-Key", ""))
    if not user:
        return HttpResponse("No key", status=401)
    headers = {"Content-Type": "application/pdf", "Last-Modified": "Wed, 01 Jan 2020 00:00:00 GMT"}
    return HttpResponse(f"Invoice of {user}", headers=headers)


def books(request: HttpRequest) -> HttpResponse:
    rows = "<li>A book</li>"
    return HttpResponse(rows if request.headers.get("HX-Request") else f"<html><ul>{rows}</ul></html>")


urlpatterns = [
    path("", public(home)),
    path("about/", public(lambda request: HttpResponse("About the site"))),
    path("terms/", lambda request: HttpResponse("Terms")),
    path("site.css", public(lambda request: HttpResponse("p {}", content_type="text/css"))),
    path("staff/", lambda request: HttpResponse("For the office")),
    path("account/", account),
    path("login/", log_in),
    path("logout/", log_out),
    path("contact/", form),
    path("survey/", public(form)),
    path("secure/", form),
    path("send/", send),
    path("currency/", choose_currency),
    path("prices/", public(prices)),
    path("invoice.pdf", invoice),
    path("books/", books),
    path("books/new/", public(books)),
]
application = get_wsgi_application()
