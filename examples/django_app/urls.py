import json

from django.http import JsonResponse
from django.urls import path
from django.views import View

from examples.django_app.models import Sale


class Sales(View):
    def post(self, request):
        match json.loads(request.body):
            case {"total": int(total)}:
                return JsonResponse({"id": Sale.objects.create(total=total).id}, status=201)
        return JsonResponse({"detail": "A sale needs a whole number as its total."}, status=422)

    def get(self, request):
        return JsonResponse(list(Sale.objects.order_by("id").values()), safe=False)


urlpatterns = [path("sales", Sales.as_view())]
