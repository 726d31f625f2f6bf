from django.db import migrations, models


class Migration(migrations.Migration):
    operations = (
        migrations.CreateModel(
            "Book",
            [
                ("id", models.BigAutoField(auto_created=True, primary_key=True, verbose_name="ID")),
                ("title", models.TextField()),
                ("copies", models.PositiveIntegerField()),
            ],
        ),
    )
